"""The controller's side of `--record`."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from hil.errors import HilError
from hil.link.wire import Message
from hil.recording import file
from hil.runs.format import explained
from hil.runs.reader import Reader
from hil.runs.writer import Writer

RECORDED = "recorded"
"""The fact that says whether a run is being recorded."""


def ending(folder: Path) -> Message:
    """A run's status, and why it failed if it did."""
    reader = Reader(folder)
    status = reader.facts("status")["status"]
    last = reader.events()[-1:] if status == "failed" else []
    return {"status": status, "error": last[0]["message"] if last else None}


class Recording:
    """One sitting. Enter it before connecting, and give `tap` to the connection.

    Unless it is `wanted`, it does nothing.
    """

    def __init__(self, wanted: bool) -> None:
        self.tap = self._keep if wanted else None
        self._waiting = [file.packed({"format": file.VERSION})]
        self._sitting: Path | None = None

    def begin(self, log: Writer) -> None:
        """Commit `log`, and keep the run as it is now for a replay to start from."""
        log.put(**{RECORDED: bool(self.tap)})
        log.commit()
        if not self.tap:
            return
        number = max((int(path.stem) for path in file.sittings(log.folder)), default=0) + 1
        sitting = log.folder / file.FOLDER / f"{number}.msgpack"
        with Reader(log.folder).database() as database:
            sitting.parent.mkdir(exist_ok=True)
            file.start_of(sitting).unlink(missing_ok=True)
            database.execute("VACUUM INTO ?", [str(file.start_of(sitting).absolute())])
        self._sitting = sitting
        self._append({"begun": True})

    def _keep(self, operation: str, arguments: Message, reply: Message) -> None:
        self._append({"operation": operation, "arguments": arguments, "reply": reply})

    def _append(self, record: Message) -> None:
        self._waiting.append(file.packed(record))
        # Nothing may follow a record that a full disk has cut short.
        sitting, self._sitting = self._sitting, None
        if sitting:
            with explained(sitting.parent), sitting.open("ab") as stream:
                stream.writelines(self._waiting)
            self._waiting, self._sitting = [], sitting

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._sitting:
            with suppress(HilError):  # It then replays as one that was killed.
                self._append({"ended": ending(self._sitting.parents[1])})
