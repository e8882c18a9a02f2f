"""The server's socket: encrypted, open only to holders of the key, and parked on the way out."""

from collections.abc import Callable
from dataclasses import dataclass
from hmac import compare_digest

import zmq
from zmq.auth.thread import ThreadAuthenticator

from hil.errors import InputError
from hil.link.keys import keypair
from hil.link.service import Service
from hil.link.wire import MAX_FRAME_BYTES

_POLL_MS = 100


@dataclass(frozen=True)
class _KeyHolders:
    public: bytes

    def callback(self, domain: str, key: bytes) -> bool:
        return compare_digest(key, self.public)


def listen(service: Service, address: str, ready: Callable[[str], None]) -> None:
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
            socket.linger, socket.maxmsgsize, socket.hwm = 0, MAX_FRAME_BYTES, 8
            try:
                socket.bind(address)
            except zmq.ZMQError as error:
                raise InputError(f"cannot listen on {address}: {error.strerror}") from None
            ready(socket.getsockopt_string(zmq.LAST_ENDPOINT))
            while True:
                if socket.poll(_POLL_MS):
                    peer, *frames = socket.recv_multipart(copy=False)
                    reply = service.answer([frame.buffer for frame in frames])
                    socket.send_multipart([peer, *reply], copy=False)
                service.watch()
        finally:
            gate.stop()
