"""A run keeps a copy of its bench file. That copy must not undo what the file has since barred."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hil.chipfile import ChipFile
from hil.config import override, read_toml
from hil.errors import InputError

_LIMITS = "max_voltage_v", "max_current_ma", "max_power_mw", "slew_v_per_s", "max_step_v"


def refuse_looser(copy: ChipFile, changes: Mapping[str, Any]) -> None:
    """Refuse a real bench's `copy` if it allows more than its file, with `changes`, now does."""
    if "instruments" not in copy.tables or "simulator" in copy.tables:
        return
    path, tighter = Path(copy.folder, f"{copy.name}.toml"), []
    # The file may be gone, or may no longer be a bench's.
    with suppress(InputError, AttributeError, TypeError):
        tighter = _tighter(copy.tables, override(read_toml(path), changes))
    if tighter:
        raise InputError(
            f"{path} allows less than the run's own copy of it does, in {', '.join(tighter)}. "
            f"Nothing was driven. To use the file as it is now, add --chip {path}"
        )


def _tighter(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    allowed = _allowances(then)
    keys = [key for key, value in _allowances(now).items() if value < allowed[key]]
    cores = zip(then.get("cores", ()), now.get("cores", ()), strict=False)
    for number, (old, new) in enumerate(cores):
        if set(new.get("dead", ())) - set(old.get("dead", ())):
            keys.append(f"cores.{number}.dead")
    return keys


def _allowances(tables: Mapping[str, Any]) -> dict[str, float]:
    """Each limit by its key, such that larger allows more."""
    allowed = {"max_total_power_mw": tables.get("max_total_power_mw", math.inf)}
    for bank in ("shifters", "modulators"):
        limits = tables.get(bank, {}).get("limits", {})
        allowed |= {f"{bank}.limits.{key}": limits.get(key, math.inf) for key in _LIMITS}
        allowed[f"{bank}.limits.min_voltage_v"] = -limits.get("min_voltage_v", 0)
    return allowed
