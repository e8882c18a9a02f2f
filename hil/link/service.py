"""The server's side of the conversation: the handshake, the lease, retries and counts."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from hil.chip import CheckedChip, Chip, DrivenChip, LiveChip, Purpose, RawChip
from hil.errors import ChipError, HilError, InputError
from hil.layout import Layout
from hil.link import operations
from hil.link.operations import Arguments, Outcome
from hil.link.wire import VERSION, Frame, decode, encode

LEASE_S = 30.0
_log = logging.getLogger(__name__)


@dataclass
class _Tenant:
    """The controller that last took the lease. It may come back to a lease that has lapsed."""

    session: str
    claim: str
    """Shared by the sessions of one run, so that a resumed run need not wait for its own lease."""
    label: str
    heard_s: float = 0.0
    holds: bool = False
    layout: Layout | None = None
    last_id: int = -1
    last_reply: Sequence[Frame] = ()


class Service:
    """Answers messages for one chip. A message that is refused changes nothing."""

    def __init__(self, chip: Chip, lease_s: float = LEASE_S) -> None:
        self._chip = chip
        self._lease_s = lease_s
        self._tenant: _Tenant | None = None
        self._counts: Counter[str] = Counter()

    def answer(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        """The reply to one message. A repeat of the last request gets the same reply again."""
        number, tenant = None, None
        try:
            message = decode(frames)
            number = message["id"] if type(message.get("id")) is int else None
            operation, session, arguments = _envelope(message)
            assert number is not None
            if self._tenant and self._tenant.session == session:
                if number == self._tenant.last_id:
                    self._tenant.heard_s = time.monotonic()
                    return self._tenant.last_reply
                if number < self._tenant.last_id:
                    raise InputError(f"request {number} has been answered already")
                tenant = self._tenant
            reply = vars(self._perform(operation, session, arguments))
        except InputError as error:
            reply = {"error": str(error), "mistake": True}
        except Exception as error:
            if not isinstance(error, HilError):
                _log.exception("the chip failed")
            reply = {"error": f"{error or type(error).__name__}{self.release()}", "mistake": False}
        encoded = encode({"id": number, **reply})
        if tenant and number is not None:
            tenant.last_id, tenant.last_reply = number, encoded
            tenant.heard_s = time.monotonic()
        return encoded

    def watch(self) -> None:
        """Park the chip if its controller has gone quiet."""
        tenant = self._tenant
        if tenant and tenant.holds and time.monotonic() - tenant.heard_s > self._lease_s:
            _log.warning("the lease of %s timed out: parking", tenant.label)
            self.release()

    def release(self) -> str:
        """End the lease, if there is one, and park. Gives words to append if parking failed."""
        if not (self._tenant and self._tenant.holds):
            return ""
        self._tenant.holds = False
        try:
            self._chip.park()
        except HilError as error:
            _log.error("THE CHIP IS NOT PARKED: %s", error)
            return f". THE CHIP IS NOT PARKED: {error}"
        return ""

    def _perform(self, operation: str, session: str, arguments: Arguments) -> Outcome:
        if operation == "status":
            return Outcome(self._status())
        if operation == "lease":
            return self._lease(session, arguments)
        if operation not in ("load", "park", "check", "release", *operations.MEASUREMENTS):
            raise InputError(f"there is no operation {operation!r:.40}")
        tenant = self._tenant
        if not tenant or tenant.session != session:
            raise InputError(self._taken() or "this controller has no lease: the server is new")
        if operation == "release":
            if failure := self.release():
                raise ChipError(failure.removeprefix(". "))
            return Outcome(None)
        self._engage(tenant)
        if operation == "park":
            self._chip.park()
            return Outcome(None)
        if operation == "check":
            return Outcome(self._chip.check() if isinstance(self._chip, CheckedChip) else {})
        if operation == "load":
            tenant.layout, outcome = operations.load(self._chip, arguments)
            return outcome
        if tenant.layout is None:
            raise InputError("no network is loaded")
        outcome = operations.MEASUREMENTS[operation](self._chip, tenant.layout, arguments)
        purpose = Purpose.of(arguments["request"]).name.lower()
        self._counts[f"{purpose}_inferences"] += outcome.inferences
        self._counts[f"{purpose}_programmings"] += outcome.programmings
        return outcome

    def _taken(self) -> str:
        if not self._tenant:
            return ""
        verb = "holds" if self._tenant.holds else "has since taken"
        return f"the chip is in use: {self._tenant.label} {verb} the lease"

    def _lease(self, session: str, arguments: Arguments) -> Outcome:
        claim, label = arguments.get("claim"), arguments.get("label")
        if not (isinstance(claim, str) and isinstance(label, str)):
            raise InputError("a lease needs a 'claim' and a 'label'")
        self.watch()
        tenant = self._tenant
        if tenant and tenant.holds and tenant.claim != claim:
            raise InputError(self._taken())
        if not tenant or tenant.session != session:
            self.release()
            tenant = self._tenant = _Tenant(session, claim, label[:200])
        self._engage(tenant)
        return Outcome(None)

    def _engage(self, tenant: _Tenant) -> None:
        if not tenant.holds:
            _log.info("%s takes the lease", tenant.label)
            tenant.holds = True
            if isinstance(self._chip, LiveChip):
                self._chip.engage()
        tenant.heard_s = time.monotonic()

    def _status(self) -> dict[str, Any]:
        chip, tenant = self._chip, self._tenant
        return {
            "description": asdict(chip.describe()),
            "offers": [kind.__name__ for kind in (RawChip, DrivenChip) if isinstance(chip, kind)],
            "holder": tenant.label if tenant and tenant.holds else None,
            "counts": dict(self._counts),
            "health": chip.health(),
        }


def _envelope(message: dict[str, Any]) -> tuple[str, str, Arguments]:
    if message.get("version") != VERSION:
        raise InputError(
            f"the server speaks version {VERSION} of the protocol and the controller "
            f"{message.get('version')!r:.20}: install the same release of hil on both"
        )
    fields = {"id": int, "operation": str, "session": str, "arguments": dict}
    for name, kind in fields.items():
        if type(message.get(name)) is not kind:
            raise InputError(f"malformed message: {name!r} must be of type {kind.__name__}")
    return message["operation"], message["session"], message["arguments"]
