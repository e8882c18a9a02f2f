"""The DAQ970A's multiplexers: one reading at a time, along a scan list, into memory."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from firmware_sim.clock import Timer
from firmware_sim.instruments.scpi import OVERLOAD, Call, Later, Scpi, Vocabulary, setting
from firmware_sim.instruments.syntax import ScpiError, block, choice, flag, integer, real

MEMORY = 100_000
_RANGES = (0.1, 1.0, 10.0, 100.0, 300.0)
_OVERRANGE = 1.2
_MAINS_HZ = 50
_VOLTAGE_OVERLOAD, _MEMORY_OVERFLOW = 1 << 0, 1 << 12
_ANY_RANGE = real(0, 300, {"V": 1, "MV": 1e-3}, AUTO=math.inf, DEF=math.inf, DEFAULT=math.inf)
_HOW_MANY = integer(1, MEMORY)

number = "{:+.8E}".format


def _range(text: str) -> float:
    """The smallest range that holds the value. Infinite stands for auto-ranging."""
    wanted = _ANY_RANGE(text)
    return next((volts for volts in _RANGES if volts >= wanted), math.inf)


@dataclass
class _Channel:
    range_v: float = math.inf
    nplc: float = 1.0
    delay_s: float = 0.0

    @property
    def auto(self) -> bool:
        return self.range_v == math.inf

    @auto.setter
    def auto(self, on: bool) -> None:
        self.range_v = math.inf if on else min(self.range_v, _RANGES[-1])


class Scanner:
    """A reading takes its integration time or the card's switching time, whichever is longer."""

    def __init__(self, daq: Scpi, switching_s: Mapping[int, float]) -> None:
        self._daq = daq
        self._switching_s = switching_s
        self._channels = {channel: _Channel() for channel in switching_s}
        self._memory: deque[tuple[float, float, int]] = deque(maxlen=MEMORY)
        self._reader = Timer(daq.clock, self._read)
        self._pacer = Timer(daq.clock, self._sweep)
        self.events = 0

    def reset(self) -> None:
        self._abort()
        self._channels.update({channel: _Channel() for channel in self._channels})
        self._memory.clear()
        self.scan: list[int] = []
        self.source, self.count, self.interval_s = "IMM", 1.0, 10.0
        self.with_unit = self.with_time = self.with_channel = self.with_alarm = False
        self._condition = 0

    def vocabulary(self) -> Vocabulary:
        own, me, volts = self._channels, {1: self}, "[SENSe:]VOLTage[:DC]"
        source = choice("IMMediate", "BUS", "EXTernal", "TIMer")
        count = real(1, 1e6, INF=math.inf, INFINITY=math.inf)

        def bounded(most: float, value: float) -> str:
            return number(min(value, most))

        return {
            "CONFigure:VOLTage[:DC]": self._configure,
            "MEASure:VOLTage[:DC]?": self._measure,
            **setting(volts + ":NPLCycles", own, "nplc", real(0.001, 200, DEF=1), number),
            **setting(volts + ":RANGe", own, "range_v", _range, lambda v: bounded(300, v)),
            **setting(volts + ":RANGe:AUTO", own, "auto", flag),
            **setting("ROUTe:CHANnel:DELay", own, "delay_s", real(0, 60), number),
            "[SENSe:]FUNCtion?": lambda call: ",".join('"VOLT"' for _ in call.channels(own)),
            "ROUTe:SCAN": self._route,
            "ROUTe:SCAN?": lambda _: block(f"(@{','.join(map(str, self.scan))})".encode()),
            "ROUTe:SCAN:SIZE?": lambda _: f"{len(self.scan):+d}",
            **setting("TRIGger:SOURce", me, "source", source),
            **setting("TRIGger:COUNt", me, "count", count, lambda n: bounded(OVERLOAD, n)),
            **setting("TRIGger:TIMer", me, "interval_s", real(0, 360_000), number),
            **setting("FORMat:READing:UNIT", me, "with_unit", flag),
            **setting("FORMat:READing:TIME", me, "with_time", flag),
            **setting("FORMat:READing:CHANnel", me, "with_channel", flag),
            **setting("FORMat:READing:ALARm", me, "with_alarm", flag),
            "INITiate[:IMMediate]": lambda _: self._initiate(),
            "ABORt": lambda _: self._abort(),
            "FETCh?": lambda _: Later(self.idle, self._fetch),
            "READ?": self._initiate_and_fetch,
            "DATA:POINts?": lambda _: f"{len(self._memory):+d}",
            "R?": self._drain,
            "DATA:REMove?": self._remove,
            "STATus:QUEStionable:CONDition?": lambda _: f"{self._condition:+d}",
            "STATus:QUEStionable[:EVENt]?": self._take_events,
        }

    def idle(self) -> bool:
        return self._sweeps_left <= 0

    def _route(self, call: Call) -> None:
        if not self.idle():
            raise ScpiError(-221)
        # Whatever the order of the list, a scan goes upwards.
        self.scan = sorted(set(call.channels(self._channels)))

    def _configure(self, call: Call) -> None:
        range_v = _range(call.arguments[0] if call.arguments else "AUTO")
        self._route(call)
        self._channels.update({channel: _Channel(range_v) for channel in self.scan})
        self.source, self.count = "IMM", 1.0

    def _measure(self, call: Call) -> Later:
        self._configure(call)
        return self._initiate_and_fetch(call)

    def _initiate_and_fetch(self, call: Call) -> Later:
        if call.listed is not None:
            self._route(call)
        self._initiate()
        return Later(self.idle, self._fetch)

    def _initiate(self) -> None:
        if not self.idle():
            raise ScpiError(-213)
        if not self.scan:
            raise ScpiError(-221)
        self._memory.clear()
        self._condition, self._sweeps_left = 0, self.count
        self._started_s = self._daq.clock.now
        if self.source in ("IMM", "TIM"):
            self._sweep()

    def _abort(self) -> None:
        self._reader.cancel()
        self._pacer.cancel()
        self._sweeps_left = 0.0

    def trigger(self, source: str) -> bool:
        """Whether it starts a sweep. A trigger that comes during one is lost."""
        starts = source == self.source and not self.idle() and not self._reader.running
        if starts:
            self._sweep()
        return starts

    def _sweep(self) -> None:
        self._position, self._swept_s = 0, self._daq.clock.now
        self._switch()

    def _switch(self) -> None:
        channel = self.scan[self._position]
        own = self._channels[channel]
        self._reader.start(own.delay_s + max(self._switching_s[channel], own.nplc / _MAINS_HZ))

    def _read(self) -> None:
        channel, now = self.scan[self._position], self._daq.clock.now
        volts = self._daq.read(channel)
        if abs(volts) > _OVERRANGE * min(self._channels[channel].range_v, _RANGES[-1]):
            volts = math.copysign(OVERLOAD, volts)
            self.events |= _VOLTAGE_OVERLOAD
        if len(self._memory) == MEMORY:
            self._condition |= _MEMORY_OVERFLOW
        self._memory.append((volts, now - self._started_s, channel))
        self._position += 1
        if self._position < len(self.scan):
            self._switch()
            return
        self._sweeps_left -= 1
        if self.source in ("IMM", "TIM") and not self.idle():
            pause_s = self._swept_s + self.interval_s - now if self.source == "TIM" else 0
            self._pacer.start(max(pause_s, 0))

    def _text(self, reading: tuple[float, float, int]) -> str:
        volts, time_s, channel = reading
        return (
            number(volts)
            + (" VDC" if self.with_unit else "")
            + (f",{time_s:012.3f}" if self.with_time else "")
            + (f",{channel}" if self.with_channel else "")
            + (",0" if self.with_alarm else "")
        )

    def _fetch(self) -> str:
        if not self._memory:
            raise ScpiError(-230)
        return ",".join(map(self._text, self._memory))

    def _erase(self, count: int) -> str:
        return ",".join(self._text(self._memory.popleft()) for _ in range(count))

    def _drain(self, call: Call) -> bytes:
        most = _HOW_MANY(call[0]) if call.arguments else MEMORY
        return block(self._erase(min(most, len(self._memory))).encode())

    def _remove(self, call: Call) -> Later:
        count = _HOW_MANY(call[0])
        if len(self._memory) < count and "WAIT" not in call.arguments:
            raise ScpiError(-222)
        return Later(lambda: len(self._memory) >= count, lambda: self._erase(count))

    def _take_events(self, _: Call) -> str:
        events, self.events = self.events, 0
        return f"{events:+d}"
