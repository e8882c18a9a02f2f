"""Train physics-informed neural networks on photonic chips, with no back-propagation."""

import importlib
from typing import Any

# Each name's module is imported on first use, so that the command line starts at once.
_HOMES = {
    "ChipError": "hil.errors",
    "HilError": "hil.errors",
    "InputError": "hil.errors",
    "Run": "hil.runs.run",
    "check": "hil.checking",
    "calibrate": "hil.calibration.logged",
    "check_calibration": "hil.calibration.logged",
    "cost": "hil.costs.accounting",
    "dashboard": "hil.pages.server",
    "export": "hil.exporting.export",
    "fit_sweep": "hil.heaters.sweep",
    "list_runs": "hil.runs.listing",
    "load": "hil.runs.run",
    "load_calibration": "hil.calibration.stored",
    "move": "hil.calibration.warm",
    "new": "hil.templates",
    "predict": "hil.running",
    "program": "hil.calibration.programming",
    "replay": "hil.recording.replaying",
    "report": "hil.pages.report",
    "reproduce": "hil.sweeps.paper",
    "resume": "hil.running",
    "retrim": "hil.calibration.logged",
    "run": "hil.running",
    "serving": "hil.launcher",
    "sweep": "hil.sweeps.running",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hil' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
