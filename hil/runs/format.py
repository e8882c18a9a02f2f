"""The run format: one SQLite file in the run's folder."""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hil.errors import HilError, InputError

VERSION = 1
DATABASE = "run.sqlite"
LOCK = "run.lock"

STEP_COLUMNS = ("step", "seconds", "inferences", "programmings", "loss", "score")

SCHEMA = f"""
CREATE TABLE facts (key TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE arrays (name TEXT PRIMARY KEY, npy BLOB NOT NULL);
CREATE TABLE steps (
    step INTEGER PRIMARY KEY, seconds REAL, inferences INTEGER, programmings INTEGER,
    loss REAL, score REAL, json TEXT NOT NULL
);
CREATE INDEX scored ON steps (step) WHERE score IS NOT NULL;
CREATE TABLE events (time REAL NOT NULL, level TEXT NOT NULL, message TEXT NOT NULL);
PRAGMA user_version = {VERSION};
"""


def pack(array: ArrayLike) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def unpack(npy: bytes) -> NDArray[Any]:
    return np.asarray(np.load(io.BytesIO(npy), allow_pickle=False))


def connect(folder: Path, mode: str) -> sqlite3.Connection:
    """The run's database, in SQLite's `mode` "ro" or "rw". A format we do not know is refused."""
    path = folder.resolve() / DATABASE
    with explained(folder):
        database = sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True, timeout=30)
        try:
            [[version]] = database.execute("PRAGMA user_version")
            if version > VERSION:
                raise InputError(
                    f"{folder} has run format {version}, and this hil reads up to {VERSION}: "
                    "upgrade hil to open it"
                )
            if version < 1:
                raise sqlite3.DatabaseError("it holds no run")
        except BaseException:
            database.close()
            raise
    return database


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turns the store's failures into messages. A failed write is rolled back by SQLite."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        name = getattr(error, "sqlite_errorname", "")
        if isinstance(error, OSError) or name.startswith(
            ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_BUSY")
        ):
            raise HilError(
                f"cannot use {folder} ({error}). Check that the disk has room and may be "
                "written: all that was stored before is intact"
            ) from None
        raise InputError(f"{folder / DATABASE} is damaged: {error}") from None
