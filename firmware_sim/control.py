"""The control port: the clock, the records and the faults, for a client in another process."""

import contextlib
import json
import selectors
import socket
from functools import partial

from firmware_sim.links import CHUNK, LOOPBACK, accept, receive
from firmware_sim.rack import Rack
from hil.errors import InputError

_SEND_TIMEOUT_S = 10


class ControlPort:
    """Answers each line with one line of JSON, on loopback TCP, for any number of clients."""

    def __init__(self, rack: Rack) -> None:
        self._rack = rack
        self._listener = socket.create_server((LOOPBACK, 0))
        self._listener.setblocking(False)
        self._clients: dict[socket.socket, bytes] = {}
        self.address = f"{LOOPBACK}:{self._listener.getsockname()[1]}"
        rack.selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def _accept(self) -> None:
        if client := accept(self._listener):
            self._clients[client] = b""
            self._rack.selector.register(client, selectors.EVENT_READ, partial(self._serve, client))

    def _serve(self, client: socket.socket) -> None:
        data = receive(client)
        if data is None:
            return
        *lines, self._clients[client] = (self._clients[client] + data).split(b"\n")
        with contextlib.suppress(ConnectionError, TimeoutError):
            if data and len(self._clients[client]) < CHUNK:
                for line in lines:
                    self._reply(client, self._answer(line.decode("latin-1")))
                return
        self._rack.selector.unregister(client)
        del self._clients[client]
        client.close()

    @staticmethod
    def _reply(client: socket.socket, answer: object) -> None:
        client.settimeout(_SEND_TIMEOUT_S)
        client.sendall(json.dumps(answer).encode() + b"\n")
        client.setblocking(False)

    def _answer(self, line: str) -> object:
        rack = self._rack
        rack.drain()
        try:
            match line.strip().split(maxsplit=1):
                case ["wait", seconds]:
                    return rack.wait(float(seconds))
                case ["report"]:
                    return rack.report()
                case ["history"]:
                    return rack.history()
                case ["replug", name]:
                    return {"address": rack.replug(name)}
                case ["inject", keys]:
                    rack.inject(json.loads(keys))
                case ["heal"]:
                    rack.heal()
                case ["drift", hours]:
                    rack.drift(float(hours))
                case _:
                    known = "wait S, report, history, inject JSON, heal, replug NAME, drift HOURS"
                    raise InputError(f"{line.strip()!r:.60} is none of: {known}")
        except (InputError, ValueError, RecursionError) as error:
            return {"error": str(error)}
        return {}

    def close(self) -> None:
        for connection in (self._listener, *self._clients):
            connection.close()
