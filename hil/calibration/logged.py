"""Calibrations as stored runs: made, resumed, checked, renewed and read back."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from hil import interrupt, launcher
from hil.calibration.calibration import Calibration
from hil.calibration.drift import RETRIM_SHARE, Verdict, check_chip, load_for, retrim_chip
from hil.calibration.procedure import (
    Plan,
    calibrate_chip,
    one_core,
    physical_blocks,
    usual_settings,
)
from hil.calibration.recorder import Record, Recorder
from hil.calibration.stored import Stored, load_calibration, raw_readings, records_group
from hil.chip import Chip
from hil.chipfile import ChipFile
from hil.config import take, validate
from hil.errors import HilError, InputError
from hil.heaters.measure import SurveyReadings
from hil.job import Job
from hil.runs import places, writer
from hil.runs.format import explained
from hil.runs.run import Run, load
from hil.training.loop import Progress

_OVERHEAD = 1.2
"""About how many programmings a block takes for each setting that is fitted."""


def calibrate(
    chip: str | Path,
    recipe: str | Path | Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    chip_seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> Run:
    """Calibrate every block that `recipe` takes on `chip`, or with no recipe one core.

    `settings` has dotted keys: `calibration.KEY` of a `Plan`, `chip.KEY` of the chip, and the
    recipe's. Ctrl-C stops after the readings at hand, and leaves a run that can be resumed.
    """
    plan, of_chip, of_recipe = _split(settings, seed)
    if recipe is None:
        _refuse_keys(of_recipe)
    job = None if recipe is None else Job.plan(recipe, seed=seed, settings=of_recipe)
    file = ChipFile.read(chip, seed, chip_seed, of_chip)

    def facts(remote: Chip) -> dict[str, Any]:
        described = remote.describe()
        network = job.network(described.kind == "bench") if job else one_core(described)
        physical_blocks(network, described)
        remote.load(network)
        return {"label": job.name if job else "one core", "network": network.model_dump()}

    return _begin(file, plan, facts, out, progress)


def retrim(
    calibration: Stored,
    chip: str | Path | None = None,
    *,
    seed: int = 0,
    chip_seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> Run:
    """Renew a calibration that has drifted, as a new run. `chip` defaults to its own."""
    plan, of_chip, rest = _split(settings, seed)
    _refuse_keys(rest)
    stored, old = load(calibration), load_calibration(calibration)

    def facts(remote: Chip) -> dict[str, Any]:
        load_for(remote, old, old.network)
        inherited = {"label": stored.fact("label"), "network": old.network.model_dump()}
        return inherited | {"renews": stored.fact("id"), "stale": old.as_dict()}

    return _begin(stored.chip_file(chip, chip_seed, of_chip), plan, facts, out, progress)


def check_calibration(
    calibration: Stored,
    chip: str | Path | None = None,
    *,
    seed: int = 0,
    chip_seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Verdict:
    """Whether a calibration still holds, from a few readings. `chip` defaults to its own."""
    plan, of_chip, rest = _split(settings, seed)
    _refuse_keys(rest)
    held = load_calibration(calibration)
    with launcher.connect(load(calibration).chip_file(chip, chip_seed, of_chip)) as remote:
        return check_chip(Recorder(remote), held, plan.seed)


def resume(run: Stored, chip: str | Path | None = None, progress: Progress | None = None) -> Run:
    """Go on with a calibration. No reading that it has kept is taken again."""
    stored = load(run)
    with writer.reopen(stored.folder) as log:
        if stored.fact("status") == "finished":
            return stored
        file = stored.chip_file(chip)
        with launcher.connect(file, stored.fact("id")) as remote:
            stored.refuse_other(remote.describe())
            log.put(status="running", chip=asdict(file))
            log.add_event("resumed")
            _work(remote, log, progress)
    return _drawn(stored)


def _split(
    settings: Mapping[str, Any] | None, seed: int
) -> tuple[Plan, dict[str, Any], dict[str, Any]]:
    """The plan, the chip's settings and the rest."""
    rest = dict(settings or {})
    of_plan, of_chip = take(rest, "calibration"), take(rest, "chip")
    return validate(Plan, {"seed": seed, **of_plan}, "calibration"), of_chip, rest


def _refuse_keys(rest: Mapping[str, Any]) -> None:
    if rest:
        raise InputError(
            f"cannot set {next(iter(rest))!r}: with no recipe, a key begins calibration. or chip."
        )


def _begin(
    file: ChipFile,
    plan: Plan,
    facts: Callable[[Chip], dict[str, Any]],
    out: str | Path | None,
    progress: Progress | None,
) -> Run:
    if out:
        writer.refuse_used(Path(out))
    run_id = places.new_id("calibration")
    with launcher.connect(file, run_id) as remote:
        known = {
            "kind": "calibration",
            "seed": plan.seed,
            "plan": plan.model_dump(),
            "chip": asdict(file),
            "description": asdict(remote.describe()),
            "summary": {"matrix_error": None, "programmings": 0, "readings": 0, "seconds": 0.0},
            **facts(remote),
        }
        with writer.create(run_id, out, known) as log:
            _work(remote, log, progress)
    return _drawn(Run(log.folder))


def _work(remote: Chip, log: writer.Writer, progress: Progress | None) -> None:
    """Calibrate or re-trim as the run's facts say, from the readings that it has so far."""
    run, started_s = Run(log.folder), time.monotonic()
    facts, kept = run.facts, raw_readings(run)
    plan, before = Plan(**facts["plan"]), facts["summary"]
    used_s, blocks = _instrument_s(remote), physical_blocks(run.network, remote.describe())
    share = RETRIM_SHARE if "stale" in facts else 1
    expected = _OVERHEAD * sum(plan.settings or share * usual_settings(block) for block in blocks)

    def summary(**figures: Any) -> dict[str, Any]:
        spent = {"seconds": before["seconds"] + time.monotonic() - started_s}
        if facts["description"]["kind"] == "bench":
            spent["instrument_s"] = before.get("instrument_s", 0) + _instrument_s(remote) - used_s
        counts = {"programmings": chip.programmings, "readings": chip.readings}
        return {"matrix_error": None, **counts, **spent, **figures}

    def keep(number: int, record: Record) -> None:
        log.put_arrays(records_group(number), record)
        log.put(summary=summary())
        log.commit()
        if progress:
            doing = f"block {record['block'] + 1} of {len(blocks)}"
            progress(min(chip.programmings / expected, 1), {"doing": doing})
        if stopping():
            raise KeyboardInterrupt

    def surveyed(block: int, readings: SurveyReadings) -> None:
        log.put_arrays(f"survey/{block}", vars(readings))

    chip = Recorder(remote, kept, keep)
    with interrupt.deferred() as stopping, threadpool_limits(1), _ending(log):
        log.commit()
        if "stale" in facts:
            made = retrim_chip(chip, Calibration.from_dict(facts["stale"]), plan)
        else:
            made = calibrate_chip(chip, run.network, plan, surveyed)
        for fault in made.faults:
            log.add_event(fault, "warning")
        figures = summary(
            matrix_error=made.matrix_error,
            matrix_error_before=max(block.before.error for block in made.blocks),
            blocks=len(made.blocks),
            warnings=made.faults,
        )
        log.put(status="finished", calibration=made.as_dict(), summary=figures)
        log.commit()


def _instrument_s(chip: Chip) -> float:
    return float(chip.health().get("usage", {}).get("instrument_s", 0))


@contextmanager
def _ending(log: writer.Writer) -> Iterator[None]:
    """Log why a run stops short. Ctrl-C ends here, and an error gains `run_folder`."""
    try:
        yield
    except BaseException as error:
        stopped = isinstance(error, KeyboardInterrupt)
        log.put(status="interrupted" if stopped else "failed")
        log.add_event(str(error) or type(error).__name__, "info" if stopped else "error")
        with suppress(HilError):
            log.commit()
        vars(error)["run_folder"] = log.folder
        raise


def _drawn(run: Run) -> Run:
    from hil.calibration.plots import figures

    with explained(run.folder):
        for name, figure in figures(run).items():
            figure.savefig(run.folder / f"{name}.png", dpi=100, pil_kwargs={"compress_level": 1})
    return run
