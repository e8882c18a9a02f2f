"""From a chip's file to its back end. Only the chip server comes here."""

from collections.abc import Iterator
from contextlib import contextmanager

from hil.chip import Chip
from hil.chipfile import ChipFile
from hil.config import validate
from hil.errors import InputError


@contextmanager
def opened(file: ChipFile) -> Iterator[Chip]:
    """The chip that `file` describes. Opening it changes no output."""
    kind = file.tables.get("kind", "emulator")
    if kind != "emulator":
        raise InputError(f"{file.name}: kind must be 'emulator' or 'bench', not {kind!r}")
    from hil.emulator.chip import Emulator
    from hil.emulator.spec import EmulatorSpec

    yield Emulator(validate(EmulatorSpec, file.seeded(), file.name), file.name)
