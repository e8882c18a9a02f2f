"""The runs in a folder, a line for each."""

from pathlib import Path
from typing import Any

from hil.errors import HilError
from hil.runs import places
from hil.runs.reader import Reader


def list_runs(root: str | Path | None = None) -> list[dict[str, Any]]:
    """A line of facts for each run under `root`, newest first. A damaged run says why."""
    keys = ("id", "kind", "label", "created", "status", "name", "tags", "seed", "chip", "summary")
    lines = []
    for folder in places.folders(Path(root) if root else None):
        try:
            facts = Reader(folder).facts(*keys)
        except HilError as error:
            facts = {"status": "unreadable", "error": str(error)}
        chip, summary = facts.pop("chip", {}), facts.pop("summary", {})
        lines.append({"run": str(folder), **summary, **facts, "chip": chip.get("name")})
    return sorted(lines, key=lambda line: -line.get("created", 0))
