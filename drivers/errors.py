"""What can go wrong with an instrument. Every message starts with the instrument's name."""

from collections.abc import Iterable


class InstrumentError(Exception):
    """An instrument, or the link to it, failed."""

    def __init__(self, instrument: str, cause: str) -> None:
        super().__init__(f"{instrument}: {cause}")
        self.instrument = instrument
        self.cause = cause


class Refused(InstrumentError):
    """The caller asked for something outside the instrument's limits. No output was changed."""


class BadSetup(Refused):
    """The driver's name, the address or an option is wrong."""


class WrongInstrument(InstrumentError):
    """Something answers at the address, but not what the driver is for."""


class PortInUse(InstrumentError):
    """Another program, or another driver in this one, holds the address."""


class Disconnected(InstrumentError):
    """The address cannot be opened, or the connection is gone. Close, and connect again."""


class BadReply(InstrumentError):
    """A reply was lost or damaged. The driver gets back in step by itself on its next call."""


class NoReply(BadReply):
    """A reply did not come, or did not end, in time."""


class Garbled(BadReply):
    """A reply does not have the form that its command calls for."""


class Rejected(InstrumentError):
    """The instrument answered with an error of its own."""


class Tripped(InstrumentError):
    """A limit tripped or the power failed: outputs may no longer be what was written."""


class Overload(InstrumentError):
    """The signal on `channels` is beyond the meter's range, so there is no reading."""

    def __init__(self, instrument: str, channels: Iterable[int], hint: str = "") -> None:
        self.channels = tuple(dict.fromkeys(channels))
        listed = ", ".join(map(str, self.channels))
        super().__init__(
            instrument,
            f"overload on channel {listed}; {hint or 'lower the signal or raise the range'}",
        )
