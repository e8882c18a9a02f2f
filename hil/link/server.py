"""The server's socket: encrypted, and open only to holders of the key."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hmac import compare_digest
from typing import Protocol

import zmq
from zmq.auth.thread import ThreadAuthenticator

from hil.errors import InputError
from hil.link.frames import WAKE_MS, receive, send
from hil.link.keys import keypair
from hil.link.wire import MAX_FRAME_BYTES, Frame

_CIPHER_BYTES = 64
"""What CURVE may add to a frame."""


class Answering(Protocol):
    def answer(self, frames: Sequence[Frame]) -> Sequence[Frame]: ...

    def watch(self) -> None:
        """Is called after each message, and ten times a second when there is none."""


@dataclass(frozen=True)
class _KeyHolders:
    public: bytes

    def callback(self, domain: str, key: bytes) -> bool:
        return compare_digest(key, self.public)


def listen(service: Answering, address: str, ready: Callable[[str], None]) -> None:
    """Answer messages until an exception, such as KeyboardInterrupt, ends it.

    `ready` is given the address that was bound.
    """
    public, secret = keypair()
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        gate = ThreadAuthenticator(context)
        gate.start()
        try:
            gate.configure_curve_callback(credentials_provider=_KeyHolders(public))
            socket.curve_server, socket.curve_secretkey = True, secret
            socket.maxmsgsize = MAX_FRAME_BYTES + _CIPHER_BYTES
            socket.linger, socket.hwm, socket.rcvtimeo, socket.tcp_keepalive = 0, 8, WAKE_MS, 1
            try:
                socket.bind(address)
            except zmq.ZMQError as error:
                raise InputError(f"cannot listen on {address}: {error.strerror}") from None
            ready(socket.getsockopt_string(zmq.LAST_ENDPOINT))
            while True:
                if frames := receive(socket):
                    send(socket, [frames[0], *service.answer(frames[1:])])
                service.watch()
        finally:
            gate.stop()
