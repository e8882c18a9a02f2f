"""The controller's socket: one request at a time, sent again if the link was cut.

A bench may take minutes over a request, so there is no time limit on a reply. ZeroMQ's own
heartbeats, which a busy server still answers, tell a slow chip from a lost one.
"""

import itertools
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from hil.errors import ChipError, InputError
from hil.link.keys import key_file, keypair
from hil.link.wire import VERSION, decode, encode

CONNECT_S = 5.0
PATIENCE_S = 60.0
_POLL_MS = 100
_EVENTS = zmq.EVENT_CONNECTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED


class Channel:
    """Requests and replies. `alive` says whether a server that we started still runs."""

    def __init__(
        self, address: str, patience_s: float = PATIENCE_S, alive: Callable[[], bool] | None = None
    ) -> None:
        self.address = address
        self._patience_s = patience_s
        self._alive = alive
        self._session = uuid.uuid4().hex
        self._numbers = itertools.count()
        self._lost_s: float | None = time.monotonic()
        self._answered = self._greeted = False
        public, secret = keypair()
        self._socket: zmq.SyncSocket = zmq.Context.instance().socket(zmq.DEALER)
        socket = self._socket
        socket.curve_serverkey = socket.curve_publickey = public
        socket.curve_secretkey = secret
        socket.linger, socket.heartbeat_ivl, socket.heartbeat_timeout = 0, 1000, 10_000
        self._monitor = socket.get_monitor_socket(_EVENTS)
        self._poller = zmq.Poller()
        self._poller.register(socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        try:
            socket.connect(address)
        except zmq.ZMQError as error:
            self.close()
            raise InputError(
                f"{address!r} is not an address like tcp://host:port ({error.strerror})"
            ) from None

    @property
    def up(self) -> bool:
        return self._lost_s is None and (self._alive is None or self._alive())

    def close(self) -> None:
        self._socket.disable_monitor()
        self._monitor.close()
        self._socket.close()

    def ask(self, operation: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The server's reply, or its refusal as an exception."""
        number = next(self._numbers)
        envelope = {"version": VERSION, "id": number, "session": self._session}
        frames = encode({**envelope, "operation": operation, "arguments": arguments})
        sent = False
        while True:
            if not sent and self._lost_s is None:
                self._socket.send_multipart(frames, copy=False)
                sent = True
            ready = dict(self._poller.poll(_POLL_MS))
            if self._socket in ready:
                reply = decode([frame.buffer for frame in self._socket.recv_multipart(copy=False)])
                if reply["id"] in (number, None):
                    break
            elif self._monitor in ready:
                sent = self._note(recv_monitor_message(self._monitor)["event"]) and sent
            self._give_up_if_lost()
        if "error" in reply:
            raise (InputError if reply["mistake"] else ChipError)(reply["error"])
        return reply

    def _note(self, event: int) -> bool:
        """Follow the state of the connection. False if a request in flight may be lost."""
        if event == zmq.EVENT_CONNECTED:
            self._answered = True
        elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._greeted, self._lost_s = True, None
        elif self._lost_s is None:
            self._lost_s = time.monotonic()
        return event != zmq.EVENT_DISCONNECTED

    def _give_up_if_lost(self) -> None:
        if self._lost_s is None:
            return
        waited_s = time.monotonic() - self._lost_s
        if self._alive:
            if not self._alive():
                raise ChipError("the chip server has stopped")
        elif not self._greeted and waited_s > CONNECT_S:
            if self._answered:
                raise InputError(
                    f"{self.address} refused the connection: it is not a chip server, "
                    f"or its key is not the one in {key_file()}"
                )
            raise InputError(f"no chip server answers at {self.address}: start one with hil serve")
        if waited_s > self._patience_s:
            raise ChipError(f"the link to {self.address} has been down for {waited_s:.0f} s")
