"""Kill controllers and chip servers at random moments, and see that nothing is lost.

    python benchmarks/soak.py [--kills 200] [--seed 0] [--scene NAME]...

After each kill: every process has ended, what was committed is still there and unchanged, and a
server that survived has parked the bench. Each run is resumed until it finishes, and on the
emulator it must then equal an unbroken run bit for bit. No output of the bench may ever pass its
step or slew limit. The first failure ends the soak, and keeps its folder.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import tomli_w

import hil
from hil import launcher
from hil.cli import main as command_line
from hil.config import locate, override, read_toml
from hil.runs.format import DATABASE
from hil.runs.reader import Reader

STEP_V, SLEW_V_PER_S = 2.0, 80.0
LEASE_S = 2.0
PATIENCE_S = 900.0

# A forked controller is the whole `hil` command, less the second that its imports take.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["hil.calibration.logged", "hil.running", "hil.runs.plots"])


@dataclass(frozen=True)
class Scene:
    command: str
    bench: bool
    alone: bool
    """Whether the server runs alone, as under `hil serve`. Only controllers are killed then."""
    share: int
    """Of a hundred kills."""


TRAIN, CALIBRATE = "run heat --chip {chip} --budget 2e6", "calibrate {chip}"
TRAIN_BENCH = "run heat --chip {chip} --set budget.programmings=150 --set optimiser.probes=16"
SCENES = {
    "training": Scene(TRAIN, False, False, 25),
    "training-served": Scene(TRAIN, False, True, 25),
    "calibration": Scene(CALIBRATE, False, False, 15),
    "calibration-served": Scene(CALIBRATE, False, True, 15),
    "bench-training": Scene(TRAIN_BENCH, True, False, 10),
    "bench-training-served": Scene(TRAIN_BENCH, True, True, 4),
    "bench-calibration": Scene(CALIBRATE, True, False, 6),
}


def require(holds: object, promise: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {promise}")


def await_that(holds: Callable[[], object], promise: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        require(time.monotonic() < deadline, promise)
        time.sleep(0.02)


def ended(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def control(arguments: list[str], log: Path) -> None:
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.argv[1:] = arguments
    command_line()


def committed(folder: Path) -> list[tuple[Any, ...]]:
    """A training run's steps with their times, or a calibration's readings, in order."""
    if not (folder / DATABASE).exists():
        return []
    with Reader(folder).database() as database:
        raw = "SELECT name, crc32 FROM arrays WHERE name LIKE 'raw/%' ORDER BY rowid"
        return [*database.execute("SELECT * FROM steps"), *database.execute(raw)]


def outcome(folder: Path) -> str:
    """All that a finished run found and counted, without its times."""
    run = hil.load(folder)
    groups = ("checkpoint", "model", "solution", "raw")
    arrays = [{k: v.tobytes().hex() for k, v in run.reader.arrays(g).items()} for g in groups]
    twins = run.facts.get("calibration", {}).get("blocks")
    tables = [run.fact("summary"), *run.reader.steps(), *arrays]
    timeless = [{k: v for k, v in table.items() if k != "seconds"} for table in tables]
    return json.dumps([twins, timeless], sort_keys=True)


class Bench:
    """The virtual lab's instruments, which outlive every server as real ones do."""

    def __init__(self, lab: Any, file: Path) -> None:
        self._lab = lab
        changes = {f"instruments.{name}.address": at for name, at in lab.addresses.items()}
        limits = {"max_step_v": STEP_V, "slew_v_per_s": SLEW_V_PER_S}
        changes |= {f"shifters.limits.{key}": value for key, value in limits.items()}
        tables = override(read_toml(locate("virtual-lab", "chip", "chips")), changes)
        del tables["simulator"]
        file.write_text(tomli_w.dumps(tables))

    def live(self) -> bool:
        """Also requires that no heater has been moved too far or too fast."""
        heaters, modulators = (self._lab.outputs(name).values() for name in ("qontrol", "qdac"))
        step_v = max(output.largest_step_v for output in heaters)
        slew = max(output.fastest_v_per_s for output in heaters)
        require(step_v <= 1.02 * STEP_V, f"a heater jumped by {step_v:.3g} V")
        require(slew <= 1.02 * SLEW_V_PER_S, f"a heater moved at {slew:.3g} V/s")
        return any(abs(output.volts) > 0.01 for output in (*heaters, *modulators))


class Soak:
    def __init__(self, scene: Scene, chip: str, bench: Bench | None, home: Path, seed: str) -> None:
        self._scene, self._chip, self._bench, self._home = scene, chip, bench, home
        self._random = random.Random(seed)
        self._outcome: str | None = None
        self._left_live = False
        self.tally: Counter[str] = Counter()

    def run(self, kills: int) -> None:
        folder, started_s = self._home / "unbroken", time.monotonic()
        process = self._start(folder)
        self._await_live(process, folder)
        self._starting_s = time.monotonic() - started_s
        self._finish(process, folder, [])
        self._working_s = time.monotonic() - started_s - self._starting_s
        while self.tally["kills"] < kills:
            folder, kept = self._home / f"run{self.tally['runs']}", []
            process = self._start(folder)
            while self.tally["kills"] < kills and (now := self._kill(process, folder)) is not None:
                require(now[: len(kept)] == kept, f"{folder} lost what it had committed")
                kept, process = now, self._start(folder)
            self._finish(process, folder, kept)
            self.tally["runs"] += 1
            shutil.rmtree(folder)

    def _start(self, folder: Path) -> Any:
        first = [word.format(chip=self._chip) for word in self._scene.command.split()]
        begun = (folder / DATABASE).exists()
        arguments = ["resume", str(folder)] if begun else [*first, "--out", str(folder)]
        process = FORKS.Process(target=control, args=(arguments, self._home / "log"))
        process.start()
        return process

    def _await_live(self, process: Any, folder: Path) -> None:
        """Until the controller has opened its run."""

        def live() -> bool:
            begun = (folder / DATABASE).exists()
            return begun and Reader(folder).facts("status")["status"] == "running"

        await_that(lambda: live() or not process.is_alive(), "the run never began")

    def _kill(self, process: Any, folder: Path) -> list[tuple[Any, ...]] | None:
        """Gives what is committed after the kill, or None if the run ended first."""
        if self._random.random() < 0.15:
            process.join(self._random.uniform(0, self._starting_s))
        else:
            self._await_live(process, folder)
            process.join(self._random.uniform(0, 0.6 * self._working_s))
        before = committed(folder)
        try:
            controller = psutil.Process(process.pid)
            controller.suspend()  # So that it starts no process that we do not know of.
            family = [controller, *controller.children(recursive=True)]
            victim = self._random.choice([member for member in family[:2] if not ended(member)])
            victim.kill()
        except (psutil.NoSuchProcess, IndexError):
            return None
        finally:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(process.pid).resume()
        await_that(lambda: all(map(ended, family)), "a process outlived the kill")
        self._ended(process)
        self._after_kill(victim is controller)
        after = committed(folder)
        require(after[: len(before)] == before, f"{folder} lost what it had committed")
        if after and (state := Reader(folder).arrays("checkpoint")):
            steps = [row[0] for row in after]
            require(steps == [*range(1, state["step"] + 1)], "steps and checkpoint disagree")
        self.tally["kills after a commit"] += bool(after)
        return after

    def _after_kill(self, of_controller: bool) -> None:
        self.tally.update(["kills", "controllers" if of_controller else "servers"])
        if self._scene.alone:
            with launcher.reach(self._chip) as onlooker:
                await_that(lambda: not onlooker.status()["holder"], "the lease never lapsed")
        if not self._bench:
            return
        live = self._bench.live()
        # What a killed server leaves live stays so until a later one has got as far as its lease.
        if of_controller and not self._left_live:
            require(not live, "a surviving server did not park")
            self.tally["parked by the server"] += 1
        self.tally["live outputs recovered"] += self._left_live and not live
        self._left_live = live

    def _ended(self, process: Any) -> str:
        process.join(PATIENCE_S)
        log = (self._home / "log").read_text()
        require("Traceback" not in log, f"a traceback:\n{log}")
        return log

    def _finish(self, process: Any, folder: Path, kept: list[tuple[Any, ...]]) -> None:
        log = self._ended(process)
        require(process.exitcode == 0, f"{folder} did not finish:\n{log}")
        require(committed(folder)[: len(kept)] == kept, f"{folder} lost what it had committed")
        if self._bench:
            if self._left_live and self._bench.live():
                # The run had finished when its server was killed, so it did not go back.
                with launcher.connect(hil.load(folder).chip_file()):
                    self.tally["killed as it parked"] += 1
            require(not self._bench.live(), "the bench is not parked")
            self.tally["live outputs recovered"] += self._left_live
            self._left_live = False
        else:
            self._outcome = self._outcome or outcome(folder)
            require(outcome(folder) == self._outcome, f"{folder} differs from the unbroken run")


@contextmanager
def staged(scene: Scene, home: Path) -> Iterator[tuple[str, Bench | None]]:
    """The scene's chip, as `--chip` takes it."""
    with ExitStack() as stack:
        chip, bench = "realistic", None
        if scene.bench:
            from firmware_sim import Lab, load

            chip = str(home / "bench.toml")
            bench = Bench(stack.enter_context(Lab(load("virtual-lab"))), Path(chip))
        if scene.alone:
            chip = stack.enter_context(hil.serving(chip, lease_s=LEASE_S))
        yield chip, bench


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scene", action="append", choices=SCENES)
    options = parser.parse_args()
    scenes = {name: SCENES[name] for name in options.scene or SCENES}
    shares = sum(scene.share for scene in scenes.values())
    for name, scene in scenes.items():
        home = Path(tempfile.mkdtemp(prefix=f"hil-soak-{name}-"))
        with staged(scene, home) as (chip, bench):
            soak = Soak(scene, chip, bench, home, f"{options.seed} {name}")
            soak.run(max(round(options.kills * scene.share / shares), 1))
        print(json.dumps({"scene": name, **soak.tally}), flush=True)
        shutil.rmtree(home)


if __name__ == "__main__":
    main()
