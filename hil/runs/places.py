"""Where runs are kept, and finding one by its folder or its id."""

import os
import secrets
import time
from pathlib import Path

from hil.errors import InputError
from hil.runs.format import DATABASE


def home() -> Path:
    """`HIL_RUNS`, or else `runs` in the working folder."""
    return Path(os.environ.get("HIL_RUNS") or "runs")


def new_id(label: str) -> str:
    safe = "".join(c if c.isalnum() else "-" for c in label)[:40].strip("-")
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{safe}-{secrets.token_hex(2)}"


def folders(root: Path | None = None) -> list[Path]:
    """Every run's folder under `root`, at any depth."""
    return sorted(path.parent for path in (root or home()).rglob(DATABASE))


def find(run: str | Path) -> Path:
    """The folder of `run`: that folder, an id, or a part of an id that only one run has."""
    for folder in (Path(run), home() / run):
        if (folder / DATABASE).is_file():
            return folder
    if Path(run).is_dir():
        raise InputError(f"{run} is not a run, or is damaged: it has no {DATABASE}")
    found = [folder for folder in folders() if str(run) in folder.name]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{str(run)!r} could mean {', '.join(f.name for f in found[:8])}")
    raise InputError(f"there is no run {str(run)!r}, as a folder or in {home()}: see hil runs")
