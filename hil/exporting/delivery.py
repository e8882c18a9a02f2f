"""Putting files in a user's folder, without losing one that is there."""

import filecmp
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hil.errors import InputError


@contextmanager
def delivering(folder: Path, may_replace: Callable[[Path], bool]) -> Iterator[Path]:
    """An empty folder to write in. Its files move to `folder` once all are whole, and only if
    each that they would replace is empty, the same, or one that `may_replace` allows."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".hil-", dir=folder) as name:
            draft = Path(name)
            yield draft
            moves = {p: folder / p.relative_to(draft) for p in draft.rglob("*") if p.is_file()}
            for new, old in sorted(moves.items()):
                same = not old.exists() or not old.stat().st_size or filecmp.cmp(new, old, False)
                if not same and not may_replace(old):
                    raise InputError(
                        f"{old} exists already, and was left as it is: write somewhere else, "
                        "or replace it with --force"
                    )
            for new, old in moves.items():
                old.parent.mkdir(parents=True, exist_ok=True)
                new.replace(old)
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror or error
        raise InputError(f"cannot write in {folder}: {cause}") from None
