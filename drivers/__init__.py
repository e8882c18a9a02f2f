"""Lab instruments behind small protocols. Start at `connect`."""

from drivers.driver import Driver, Options
from drivers.errors import (
    BadReply,
    BadSetup,
    Disconnected,
    Garbled,
    InstrumentError,
    NoReply,
    Overload,
    PortInUse,
    Refused,
    Rejected,
    Tripped,
    WrongInstrument,
)
from drivers.link import Link, Tap, Traffic
from drivers.ports import Port
from drivers.protocols import (
    Array,
    Identity,
    Meter,
    PlaysLists,
    Protects,
    ReadsCurrent,
    ReadsVoltage,
    Records,
    Source,
    Span,
    Sweeps,
    Switch,
    Unit,
)
from drivers.registry import connect, load, names
from drivers.scpi import ScpiDriver

__all__ = [
    "Array",
    "BadReply",
    "BadSetup",
    "Disconnected",
    "Driver",
    "Garbled",
    "Identity",
    "InstrumentError",
    "Link",
    "Meter",
    "NoReply",
    "Options",
    "Overload",
    "PlaysLists",
    "Port",
    "PortInUse",
    "Protects",
    "ReadsCurrent",
    "ReadsVoltage",
    "Records",
    "Refused",
    "Rejected",
    "ScpiDriver",
    "Source",
    "Span",
    "Sweeps",
    "Switch",
    "Tap",
    "Traffic",
    "Tripped",
    "Unit",
    "WrongInstrument",
    "connect",
    "load",
    "names",
]
