"""Labs, and a bare client that shares no code with any driver."""

import contextlib
import socket

import pytest
import serial

from firmware_sim import Lab, load

PATIENCE_S = 30


class Client:
    """Bytes in and out of one instrument."""

    def __init__(self, lab, name, ending=b"\n"):
        self.lab, self.ending = lab, ending
        address = lab.control if name is None else lab.addresses[name]
        if address.startswith("/"):
            self.port = serial.Serial(address, 115200, timeout=PATIENCE_S)
            self.send = self.port.write
            self._file = self.port
        else:
            number = address.removesuffix("::SOCKET").rpartition(":")[2]
            self.port = socket.create_connection(("127.0.0.1", int(number)), PATIENCE_S)
            self.port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.send = self.port.sendall
            self._file = self.port.makefile("rb", 0)

    def write(self, *commands):
        for command in commands:
            self.send(command.encode("latin-1") + self.ending)

    def read(self, count):
        data = b""
        while len(data) < count and (more := self._file.read(count - len(data))):
            data += more
        return data

    def line(self):
        line = self._file.readline()
        assert line.endswith(b"\n"), line
        return line.decode("latin-1").rstrip("\r\n")

    def ask(self, command):
        self.write(command)
        return self.line()

    def lines(self, command, count):
        self.write(command)
        return [self.line() for _ in range(count)]

    def numbers(self, command):
        return [float(field) for field in self.ask(command).split(",")]

    def block(self, command):
        self.write(command)
        assert self.read(1) == b"#"
        data = self.read(int(self.read(int(self.read(1)))))
        assert self.read(1) == b"\n"
        return data

    def error(self, *commands):
        """The number of the first error that `commands` cause."""
        self.write(*commands)
        return int(self.ask("SYST:ERR?").split(",")[0])

    def waiting(self):
        """All that the lab has sent in answer to the commands so far, short of what it delays."""
        for _ in range(2):
            self.lab.report()
        if isinstance(self.port, serial.Serial):
            self.port.timeout = 0.05
            data = self.port.read(1 << 20)
            self.port.timeout = PATIENCE_S
            return data
        self.port.settimeout(0)
        data = self._file.read(1 << 20) or b""
        self.port.settimeout(PATIENCE_S)
        return data

    def close(self):
        self._file.close()
        self.port.close()


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack):
    """Starts a lab whose clock ignores real time."""

    def start(description, overrides=None):
        lab = stack.enter_context(Lab(load(description, overrides)))
        lab.wait(0)
        return lab

    return start


@pytest.fixture
def connect(stack):
    """Connects to an instrument by name, or to the control port for None."""
    return lambda *where: stack.enter_context(contextlib.closing(Client(*where)))


@pytest.fixture
def alone(start, connect):
    """A lab of one instrument, named "it", and a client of it."""

    def alone(model, **keys):
        lab = start({"instruments": {"it": {"model": model, **keys}}, "history": True})
        return lab, connect(lab, "it", b"\r" if model in ("FastDAC", "OpenDACs") else b"\n")

    return alone
