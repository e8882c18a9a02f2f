"""Opening one address, for one owner: serial ports by pyserial, all else by PyVISA.

Nothing here lists or probes resources. Traps of pyvisa-py's sockets, each worked around below:
Nagle's algorithm stays on, which adds 40 ms to every write and query; a closed connection is
reported as a time-out; and `clear()` then never returns.
"""

import errno
import functools
import hashlib
import re
import select
import socket
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Protocol

import filelock
import pyvisa
import serial
from pyvisa import rname
from pyvisa.constants import StatusCode

from drivers.errors import BadSetup, Disconnected, PortInUse

ADDRESS_FORMS = "COM3, /dev/ttyUSB0, TCPIP::192.168.1.20::5025::SOCKET or USB0::…::INSTR"
CHUNK_BYTES = 1 << 16

# Looking for a vendor's library starts several processes, so it is done once.
_load_visa = functools.cache(pyvisa.highlevel.open_visa_library)


class Port(Protocol):
    """A stream of bytes. Any call raises `OSError` once the connection is gone."""

    def send(self, data: bytes) -> None:
        """Send one message."""

    def receive(self, wanted: int | None, timeout_s: float) -> bytes:
        """Some bytes, or none after `timeout_s`. `wanted` is how many are due; None for a line."""

    def clear(self) -> None:
        """Make the instrument drop what it is waiting to send, if the bus has a way."""

    def close(self) -> None:
        """Let go of the address."""


class SerialPort:
    """A serial port, 8N1 without flow control."""

    def __init__(self, device: str, baud: int, timeout_s: float) -> None:
        # Changing a time-out reconfigures the port, so reads wait in short slices of one length.
        self._serial = serial.Serial(
            device, baud, timeout=0.01, write_timeout=timeout_s, exclusive=True
        )

    def send(self, data: bytes) -> None:
        self._serial.write(data)

    def receive(self, wanted: int | None, timeout_s: float) -> bytes:
        deadline = time.monotonic() + timeout_s
        first = b""
        while not first and time.monotonic() < deadline:
            first = self._serial.read(1)
        waiting = self._serial.in_waiting
        return first + self._serial.read(waiting) if waiting else first

    def clear(self) -> None:
        """A serial line has no device clear."""

    def close(self) -> None:
        self._serial.close()


class VisaPort:
    """A VISA resource, by whichever VISA library is installed."""

    def __init__(self, resource: Any, held: ExitStack) -> None:
        self._resource, self._held = resource, held
        self._timeout_s = -1.0
        resource.read_termination = "\n"

    def send(self, data: bytes) -> None:
        try:
            self._resource.visalib.write(self._resource.session, data)
        except pyvisa.Error as error:
            raise OSError(str(error)) from error

    def receive(self, wanted: int | None, timeout_s: float) -> bytes:
        if timeout_s != self._timeout_s:
            self._resource.timeout = 1000 * timeout_s
            self._timeout_s = timeout_s
        return self._read(min(wanted or CHUNK_BYTES, CHUNK_BYTES))

    def _read(self, count: int) -> bytes:
        resource = self._resource
        try:
            with resource.ignore_warning(StatusCode.success_max_count_read):
                return bytes(resource.visalib.read(resource.session, count)[0])
        except pyvisa.VisaIOError as error:
            if error.error_code == StatusCode.error_timeout:
                return b""
            raise OSError(str(error)) from error

    def clear(self) -> None:
        with suppress(pyvisa.VisaIOError, NotImplementedError):  # not every back end has it
            self._resource.clear()

    def close(self) -> None:
        self._held.close()


class VisaSocketPort(VisaPort):
    """A raw socket of pyvisa-py, whose traps can only be mended through its session object."""

    def __init__(self, resource: Any, held: ExitStack, session: Any) -> None:
        super().__init__(resource, held)
        self._session = session
        self._socket: socket.socket = session.interface
        self._socket.getpeername()  # a refused connection opens without complaint
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _read(self, count: int) -> bytes:
        data: bytes = self._session.read(count)[0]  # unlike the resource, keeps a partial reply
        readable = not data and select.select([self._socket], [], [], 0)[0]
        if readable and not self._socket.recv(1, socket.MSG_PEEK):
            raise ConnectionResetError("the instrument closed the connection")
        return data

    def clear(self) -> None:
        """A raw socket has no device clear."""


def open_port(name: str, address: str, *, baud: int, visa_library: str, timeout_s: float) -> Port:
    """Open `address` for the instrument called `name`, and keep other drivers off it."""
    if served := re.fullmatch(r"socket://([^:/]+):(\d+)", address):  # pyserial's spelling
        address = f"TCPIP::{served[1]}::{served[2]}::SOCKET"
    if "::" not in address:
        return _open_serial(name, address, baud, timeout_s)
    try:
        parsed = rname.parse_resource_name(address)
    except ValueError:
        raise BadSetup(name, f"{address!r} is not an address like {ADDRESS_FORMS}") from None
    if isinstance(parsed, rname.ASRLInstr):
        device = f"COM{parsed.board}" if parsed.board.isdigit() else parsed.board
        return _open_serial(name, device, baud, timeout_s)
    try:
        return _open_visa(parsed, visa_library, timeout_s)
    except filelock.Timeout:
        raise PortInUse(name, f"{address} is in use by another run or server") from None
    except Exception as error:  # pyvisa-py raises bare Exception
        raise Disconnected(
            name, f"cannot open {address} ({error}); is the instrument on and plugged in?"
        ) from error


def _open_serial(name: str, device: str, baud: int, timeout_s: float) -> Port:
    try:
        return SerialPort(device, baud, timeout_s)
    except (OSError, ValueError) as error:
        # Windows reports a busy port as PermissionError, which pyserial passes on only as text.
        busy = getattr(error, "errno", None) in (errno.EAGAIN, errno.EBUSY)
        if busy or "PermissionError(13" in str(error):
            raise PortInUse(name, f"{device} is in use by another program") from None
        raise Disconnected(
            name, f"cannot open {device!r} ({error}); addresses look like {ADDRESS_FORMS}"
        ) from error


def _open_visa(address: rname.ResourceName, library: str, timeout_s: float) -> Port:
    with ExitStack() as held:
        held.enter_context(_claim(address))
        manager = pyvisa.ResourceManager(_load_visa(library))  # shared, so never closed here
        resource = manager.open_resource(str(address), open_timeout=round(1000 * timeout_s))
        held.callback(resource.close)
        session = getattr(resource.visalib, "sessions", {}).get(resource.session)
        keep = ExitStack()
        if isinstance(getattr(session, "interface", None), socket.socket):
            port: Port = VisaSocketPort(resource, keep, session)
        else:
            port = VisaPort(resource, keep)
        keep.push(held.pop_all())
        return port


def _claim(address: rname.ResourceName) -> filelock.BaseFileLock:
    """A lock that all of this user's processes agree on, and that dies with its holder.

    Users cannot share one: a file that another has left in /tmp would lock them out for good.
    """
    key = str(address).lower()
    if isinstance(address, rname.TCPIPSocket):
        key = f"{socket.gethostbyname(address.host_address)}:{int(address.port)}"
    digest = hashlib.sha256(f"{Path.home()} {key}".encode()).hexdigest()[:16]
    path = Path(tempfile.gettempdir()) / f"hil-instrument-{digest}.lock"
    return filelock.FileLock(path, timeout=0, thread_local=False)
