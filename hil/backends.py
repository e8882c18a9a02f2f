"""From a chip's file to its back end. Only the chip server comes here."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from hil import launcher
from hil.chip import Chip
from hil.chipfile import ChipFile
from hil.config import validate
from hil.errors import ChipError, InputError


@contextmanager
def opened(file: ChipFile) -> Iterator[Chip]:
    """The chip that `file` describes. Opening it changes no output."""
    kind = file.tables.get("kind", "bench" if "instruments" in file.tables else "emulator")
    if kind == "bench":
        with _bench(file) as bench:
            yield bench
        return
    if kind != "emulator":
        raise InputError(f"{file.name}: kind must be 'emulator' or 'bench', not {kind!r}")
    from hil.emulator.chip import Emulator
    from hil.emulator.spec import EmulatorSpec

    yield Emulator(validate(EmulatorSpec, file.seeded(), file.name), file.name)


@contextmanager
def _bench(file: ChipFile) -> Iterator[Chip]:
    from hil.bench.clock import Clock, SimulatedClock, WallClock
    from hil.bench.spec import BenchSpec

    spec = validate(BenchSpec, file.seeded(), file.name)
    with ExitStack() as stack:
        lab = None
        if spec.simulator is not None:
            # Its waits are counted and not slept, which would leave a real chip without ramps.
            if real := [name for name, one in spec.instruments.items() if one.address]:
                raise InputError(
                    f"{file.name}: instruments.{real[0]} has an address, but the file asks for "
                    "simulators. For real instruments, delete the [simulator] table"
                )
            arguments = _simulator_arguments(spec.simulator, spec.seed, Path(file.folder))
            lab = stack.enter_context(launcher.child("firmware_sim", *arguments))
        from hil.bench.chip import Bench  # It loads torch while the simulators do.

        clock: Clock = WallClock()
        if lab:
            assert lab.stdout
            if not (line := lab.stdout.readline()):
                failure = InputError if lab.wait() == InputError.exit_code else ChipError
                raise failure(f"{file.name}: the simulators did not start, for the reason above")
            started = json.loads(line)
            spec = spec.at(started["addresses"])
            clock = stack.enter_context(closing(SimulatedClock(started["control"])))
        yield stack.enter_context(Bench(spec, file.name, clock))


def _simulator_arguments(table: Mapping[str, Any], seed: int, folder: Path) -> list[str]:
    changes = dict(table)
    lab = changes.pop("lab", None)
    if not isinstance(lab, str):
        raise InputError(
            "simulator.lab must name a simulated lab, such as 'virtual-lab', or a file"
        )
    lab = str(folder / lab) if (folder / lab).is_file() else lab
    sets = [f"--set={key}={_toml(value)}" for key, value in _leaves(changes)]
    return [f"--seed={seed}", "--json", "--until-eof", *sets, "--", lab]


def _leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _toml(value: Any) -> str:
    """`value` on one line, which `tomli_w` does not offer."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(k)}={_toml(v)}" for k, v in value.items()) + "}"
    return f"[{','.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)
