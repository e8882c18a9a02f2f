"""Thorlabs PM100D and PM100USB: one optical power head. It has no buffered transfer."""

import math
import re
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from drivers import replies
from drivers.driver import Options
from drivers.errors import BadSetup, WrongInstrument
from drivers.protocols import Array, Identity, Span
from drivers.scpi import ScpiDriver

SAMPLE_S = 0.003
MEASURES_POWER, WAVELENGTH_SETTABLE = 1, 32
HEAD = re.compile(rb' *"?([ !#-+\--~]*)"?,[ -~]*, *"?\+?(\d{1,5})"? *')


class Pm100dOptions(Options):
    """Settings of a PM100D."""

    wavelength_nm: float = Field(1550.0, gt=0)
    """The laser's wavelength. It must be within the head's calibration."""
    averages: int = Field(1, ge=1, le=10_000)
    """Samples in one reading, of about 3 ms each."""
    range_w: float | None = Field(None, gt=0)
    """The largest power expected, for a fixed range. By default ranging is automatic."""


class Pm100d(ScpiDriver):
    """Channel 1."""

    Options = Pm100dOptions
    options: Pm100dOptions
    MODEL = "PM100(D|USB)"
    inputs = (1,)

    def identify(self) -> Identity:
        identity, options = super().identify(), self.options
        head = replies.match(self.ask("SYST:SENS:IDN?"), HEAD, "a sensor's name and flags")
        self.head, flags = head[1].decode(), int(head[2])
        if not flags & MEASURES_POWER:
            raise WrongInstrument(self.name, f"no power head is plugged in (found {self.head!r})")
        self._settings = [
            "CONF:POW",
            "SENS:POW:UNIT W",
            f"SENS:AVER:COUN {options.averages}",
            f"SENS:POW:RANG:AUTO {int(options.range_w is None)}",
        ]
        if options.range_w is not None:
            self._settings.append(f"SENS:POW:RANG:UPP {options.range_w:G}")
        if flags & WAVELENGTH_SETTABLE:
            low, high = (replies.number(self.ask(f"SENS:CORR:WAV? {e}")) for e in ("MIN", "MAX"))
            if not low <= options.wavelength_nm <= high:
                raise BadSetup(
                    self.name,
                    f"wavelength_nm = {options.wavelength_nm:g} is outside the {low:g} to "
                    f"{high:g} nm of its head {self.head}",
                )
            self._settings.append(f"SENS:CORR:WAV {options.wavelength_nm:g}")
        return identity

    def input_span(self, channel: int) -> Span:
        self.known([channel], self.inputs)
        return Span(0.0, self.options.range_w or math.inf, "W")

    def read(self, channels: Sequence[int]) -> Array:
        wanted = self.known(channels, self.inputs)

        def talk() -> float:
            self.set_up(self._settings)
            return replies.number(self.ask("READ?", 2 * SAMPLE_S * self.options.averages))

        watts = np.full(len(wanted), self.exchange(talk))
        return self.measured(watts, wanted, self.input_span(1).high)
