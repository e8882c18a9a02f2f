"""A serial port made of a pseudo-terminal. This is the only module that needs POSIX."""

import contextlib
import ctypes
import os
import selectors
import sys
import termios
import tty
from pathlib import Path

from firmware_sim.links import CHUNK, Device, Link

_IN_OPEN = 0x20
_SPEEDS = slice(4, 6)


class PtyLink(Link):
    """Clients open a symbolic link, so the port can return under its old name.

    The link also goes when the cable does, whereas the pty's own number is soon another's.
    """

    def __init__(
        self,
        selector: selectors.BaseSelector,
        device: Device,
        path: Path,
        baud: int | None,
        notice_opens: bool,
    ) -> None:
        super().__init__(selector, device)
        self._path = path
        self._speed: int | None = getattr(termios, f"B{baud}", None)
        self._notice_opens = notice_opens and sys.platform == "linux"
        self._master = self._slave = -1
        self._opens: int | None = None
        self.plug()

    def address(self, visa: bool) -> str:
        return f"ASRL{self._path}::INSTR" if visa else str(self._path)

    def plug(self, renamed: bool = False) -> None:
        if renamed:
            self._path = self._path.with_name(self._path.name + ".1")
        # Our own hold on the client's end keeps the pty alive between clients.
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        if self._speed:
            settings = termios.tcgetattr(self._slave)
            settings[_SPEEDS] = self._speed, self._speed
            termios.tcsetattr(self._slave, termios.TCSANOW, settings)
        os.set_blocking(self._master, False)
        self._path.symlink_to(os.ttyname(self._slave))
        self._selector.register(self._master, selectors.EVENT_READ, self.poll)
        if self._notice_opens:
            # A pty has no DTR line to reset a board with, so the kernel tells us of each open.
            libc = ctypes.CDLL(None, use_errno=True)
            opens = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if opens < 0 or libc.inotify_add_watch(opens, bytes(self._path), _IN_OPEN) < 0:
                raise OSError(ctypes.get_errno(), "inotify cannot watch", str(self._path))
            self._selector.register(opens, selectors.EVENT_READ, self.poll)
            self._opens = opens
        self.plugged = True

    def unplug(self) -> None:
        if not self.plugged:
            return
        self.plugged = False
        self._discard()
        self._path.unlink(missing_ok=True)
        for watched in filter(None, (self._master, self._opens)):
            self._selector.unregister(watched)
            os.close(watched)
        os.close(self._slave)

    def poll(self) -> None:
        if self.plugged and self._opens:
            with contextlib.suppress(BlockingIOError):
                os.read(self._opens, CHUNK)
                self._device.opened()
        while self.plugged:
            try:
                data = os.read(self._master, CHUNK)
            except BlockingIOError:
                return
            if not self._speed or self._speed in termios.tcgetattr(self._slave)[_SPEEDS]:
                self._device.receive(data)
            # A long message comes a few kilobytes at a time.
            if len(data) < 1024:
                return

    def _write(self, data: bytearray) -> int:
        try:
            return os.write(self._master, data[:CHUNK])
        except BlockingIOError:
            return 0
