"""A source's outputs, the loads on them, and the record of what they have been through."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from firmware_sim.clock import Clock

SHORT_OHM = 0.5
_SLEW_WINDOW_S = 0.1
"""A step counts over the time since the one before, but a long pause does not excuse a jump."""
_RECORDED = (
    "volts",
    "milliamps",
    "peak_v",
    "peak_ma",
    "peak_mw",
    "largest_step_v",
    "fastest_v_per_s",
    "writes",
)


@dataclass
class Load:
    """A resistance of `cold_ohm` × (1 + `rise_per_w` × power). Infinite for a capacitor."""

    cold_ohm: float = math.inf
    rise_per_w: float = 0.0
    breakdown_v: float = math.inf
    feel: Callable[[float, float], None] | None = None
    """Told the volts and amps that reach the device, whenever they change."""
    fault_ohm: float | None = None
    """An open or short circuit, which takes the device's place."""

    def amps_at(self, volts: float) -> float:
        if self.fault_ohm is not None:
            return volts / self.fault_ohm
        cold = volts / self.cold_ohm
        return 2 * cold / (1 + math.sqrt(1 + 4 * self.rise_per_w * volts * cold))

    def volts_at(self, amps: float) -> float:
        if not amps:
            return 0.0
        if self.fault_ohm is not None:
            return amps * self.fault_ohm
        cold = amps * self.cold_ohm
        # Under a fixed current the heating feeds on itself, and past some current it runs away.
        margin = 1 - self.rise_per_w * amps * cold if self.rise_per_w else 1
        return cold / margin if margin > 0 else math.copysign(math.inf, amps)


@dataclass
class Ledger:
    """What all the outputs of a lab share."""

    clock: Clock
    history: list[tuple[float, str, int, float]] | None = None
    total_mw: float = 0.0
    peak_total_mw: float = 0.0


@dataclass
class Output:
    """One channel of a source. `volts`, `milliamps` and the peaks are those at the load."""

    ledger: Ledger = field(repr=False)
    instrument: str
    channel: int
    load: Load
    max_v: float
    max_a: float
    series_ohm: float = 0.0
    gain: float = 1.0
    on_limit: Callable[["Output"], None] | None = field(default=None, repr=False)
    """Called when the load would take more than `max_v` or `max_a`, and is held there."""
    frozen: bool = False
    by_current: bool = False
    level: float = 0.0
    """What the converter is set to, in V or A."""
    volts: float = 0.0
    milliamps: float = 0.0
    peak_v: float = 0.0
    peak_ma: float = 0.0
    peak_mw: float = 0.0
    largest_step_v: float = 0.0
    fastest_v_per_s: float = 0.0
    writes: int = 0
    _changed_at: float = -math.inf

    def set(self, level: float, by_current: bool = False) -> None:
        """A change that a client asked for."""
        self.writes += 1
        if self.frozen or (level == self.level and by_current == self.by_current):
            return
        self.level, self.by_current = level, by_current
        before, now = self.volts, self.ledger.clock.now
        limited = self._solve()
        step = abs(self.volts - before)
        since = min(max(now - self._changed_at, 1e-6), _SLEW_WINDOW_S)
        self._changed_at = now
        self.largest_step_v = max(self.largest_step_v, step)
        self.fastest_v_per_s = max(self.fastest_v_per_s, step / since)
        if limited and self.on_limit:
            self.on_limit(self)

    def force(self, volts: float) -> None:
        """A change that no client asked for, such as a trip. It does not count as slew."""
        self.level, self.by_current = volts, False
        self.refresh()

    def refresh(self) -> None:
        """Follow a change of the load or of the limits."""
        if self._solve() and self.on_limit:
            self.on_limit(self)

    def _operating_point(self) -> tuple[float, float, bool]:
        """Volts, amps, and whether a limit holds them."""
        load = self.load
        if self.by_current:
            amps, volts = self.level, load.volts_at(self.level)
        else:
            volts = source = self.gain * self.level
            amps = load.amps_at(volts)
            # The resistance hardly depends on the voltage, so the divider converges at once.
            for _ in range(6 if self.series_ohm and amps else 0):
                volts = source / (1 + self.series_ohm * amps / volts)
                amps = load.amps_at(volts)
        limited = abs(volts) > self.max_v or abs(amps) > self.max_a
        if abs(volts) > self.max_v:
            volts = math.copysign(self.max_v, volts)
            amps = load.amps_at(volts)
        if abs(amps) > self.max_a:
            amps = math.copysign(self.max_a, amps)
            volts = load.volts_at(amps)
        return volts, amps, limited

    def _solve(self) -> bool:
        load, ledger = self.load, self.ledger
        volts, amps, limited = self._operating_point()
        self.peak_v = max(self.peak_v, abs(volts))
        if abs(volts) > load.breakdown_v and load.fault_ohm is None:
            load.cold_ohm = SHORT_OHM
            volts, amps, limited = self._operating_point()
        milliwatts = 1e3 * volts * amps
        ledger.total_mw += milliwatts - self.volts * self.milliamps
        ledger.peak_total_mw = max(ledger.peak_total_mw, ledger.total_mw)
        self.volts, self.milliamps = volts, 1e3 * amps
        self.peak_ma = max(self.peak_ma, abs(self.milliamps))
        self.peak_mw = max(self.peak_mw, milliwatts)
        if ledger.history is not None:
            ledger.history.append((ledger.clock.now, self.instrument, self.channel, volts))
        if load.feel:
            working = load.fault_ohm is None and load.cold_ohm != SHORT_OHM
            load.feel(volts * working, amps * working)
        return limited

    def report(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in _RECORDED}
