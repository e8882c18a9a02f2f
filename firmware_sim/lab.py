"""A running lab, served by one background thread."""

import contextlib
import queue
import selectors
import socket
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from firmware_sim.circuit import Output
from firmware_sim.control import ControlPort
from firmware_sim.rack import Rack
from firmware_sim.spec import LabSpec

Result = TypeVar("Result")


class Lab:
    """Serves from the moment it is made until it is closed.

    Each call runs on the lab's thread, after all that clients have sent so far. A test can
    therefore write to an instrument and look at its outputs at once.
    """

    def __init__(self, spec: LabSpec) -> None:
        with contextlib.ExitStack() as stack:
            self._rack = Rack(spec, stack)
            control = stack.enter_context(contextlib.closing(ControlPort(self._rack)))
            self._bell, self._ear = map(stack.enter_context, socket.socketpair())
            self._rack.selector.register(self._ear, selectors.EVENT_READ, self._answer)
            self._stack = stack.pop_all()
        self.control = control.address
        """`host:port` of the control port."""
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], futures.Future[Any]]]
        self._calls = queue.SimpleQueue()
        self._closing = False
        self.stopped: futures.Future[None] = futures.Future()
        """Done once the lab has stopped. It holds the exception if the simulator failed."""
        threading.Thread(target=self._serve, name="lab", daemon=True).start()

    def _serve(self) -> None:
        try:
            with self._stack:
                while not self._closing:
                    self._rack.turn()
        except Exception as error:
            self.stopped.set_exception(error)
        else:
            self.stopped.set_result(None)

    def _answer(self) -> None:
        self._ear.recv(1)
        action, result = self._calls.get()
        self._rack.drain()
        try:
            result.set_result(action())
        except Exception as error:
            result.set_exception(error)

    def _ring(self, action: Callable[[], Result]) -> "futures.Future[Result]":
        result: futures.Future[Result] = futures.Future()
        self._calls.put((action, result))
        # The bell is closed once the lab has stopped, which the caller learns from `stopped`.
        with contextlib.suppress(OSError):
            self._bell.send(b"!")
        return result

    def _call(self, action: Callable[[], Result]) -> Result:
        result = self._ring(action)
        either: list[futures.Future[Any]] = [result, self.stopped]
        futures.wait(either, return_when=futures.FIRST_COMPLETED)
        if result.done():
            return result.result()
        # The records of a closed lab can still be read.
        self.stopped.result()
        return action()

    def close(self) -> None:
        self._ring(lambda: setattr(self, "_closing", True))
        self.stopped.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def addresses(self) -> dict[str, str]:
        """Each instrument's VISA resource, or its port for `serial.serial_for_url`."""
        return self._call(lambda: {name: own.address for name, own in self._rack.stations.items()})

    @property
    def time_s(self) -> float:
        return self._call(lambda: self._rack.clock.now)

    @property
    def peak_total_mw(self) -> float:
        return self._call(lambda: self._rack.ledger.peak_total_mw)

    @property
    def history(self) -> list[tuple[float, str, int, float]]:
        """The time, instrument, channel and volts of every change of an output."""
        return self._call(self._rack.history)

    def outputs(self, instrument: str) -> dict[int, Output]:
        return self._call(lambda: self._rack.station(instrument).instrument.outputs)

    def log(self, instrument: str) -> list[bytes]:
        """The last thousand commands that it received."""
        return self._call(lambda: list(self._rack.station(instrument).log))

    def matrix(self, block: int = 0) -> NDArray[np.complex128]:
        """(rows, columns): a block's true field matrix, which no instrument reveals."""
        return self._call(lambda: self._rack.wiring.cores[block].matrix(self._rack.clock.now))

    def report(self) -> dict[str, Any]:
        """The clock, the counts and every output's record, as JSON would hold them."""
        return self._call(self._rack.report)

    def wait(self, seconds: float) -> float:
        """Let modelled time pass, and give the time. Real idle time no longer counts after it."""
        return self._call(lambda: self._rack.wait(seconds))

    def drift(self, hours: float) -> None:
        """Age the chip at once, without moving the clock."""
        self._call(lambda: self._rack.drift(hours))

    def inject(self, kind: str, instrument: str, channel: int | None = None, **keys: Any) -> None:
        """Add a fault. The keys are those of `firmware_sim.faults.Fault`."""
        keys |= {"kind": kind, "instrument": instrument, "channel": channel}
        self._call(lambda: self._rack.inject(keys))

    def heal(self) -> None:
        """End every injected fault, and plug every cable back in."""
        self._call(self._rack.heal)

    def replug(self, instrument: str, renamed: bool = False) -> str:
        """Plug a cable back in, and give the address, which is a new one if `renamed`."""
        return self._call(lambda: self._rack.replug(instrument, renamed))
