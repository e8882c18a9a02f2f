"""Thorlabs PM100D: a power meter with one photodiode head. TCP stands in for its USB port."""

from firmware_sim.instruments.n774x import dbm
from firmware_sim.instruments.scpi import OVERLOAD, Call, Scpi, Vocabulary, setting
from firmware_sim.instruments.syntax import ScpiError, choice, flag, integer, real

_SAMPLE_S = 3e-3
_ZEROING_S = 0.5
_TOP_W = 0.02
_WAVELENGTH_NM = real(800, 1700, {"NM": 1})
_HEAD = "S154C,21032001,15-Mar-2024,1,18,289"
"""Its flags say: a power sensor, with a settable wavelength and a thermometer."""

_number = "{:.8E}".format


class Pm100d(Scpi):
    identity = "Thorlabs,PM100D,P0027168,2.7.0"

    def fit(self) -> Vocabulary:
        self.add_inputs([1])
        me, power, zero = {1: self}, "[SENSe:]POWer[:DC]", "[SENSe:]CORRection:COLLect:ZERO"
        return {
            "SYSTem:SENSor:IDN?": lambda _: _HEAD,
            "MEASure[:SCALar][:POWer]?": self._read,
            "CONFigure[:SCALar][:POWer]": lambda _: None,
            "CONFigure?": lambda _: "POW",
            "READ?": self._read,
            "INITiate[:IMMediate]": self._initiate,
            "FETCh?": self._fetch,
            "ABORt": lambda _: None,
            **setting(power + ":UNIT", me, "unit", choice("W", "DBM")),
            **setting(power + ":RANGe:AUTO", me, "auto_range", flag),
            **setting(power + ":RANGe[:UPPer]", me, "range_w", real(0, _TOP_W), _number),
            **setting("[SENSe:]AVERage[:COUNt]", me, "samples", integer(1, 32767)),
            **setting("[SENSe:]CORRection:WAVelength", me, "wavelength_nm", _WAVELENGTH_NM),
            "[SENSe:]CORRection:WAVelength?": lambda call: _number(
                _WAVELENGTH_NM(call[0]) if call.arguments else self.wavelength_nm
            ),
            zero + "[:INITiate]": self._zero,
            zero + ":STATe?": lambda _: str(int(self.clock.now < self._zeroed_at_s)),
            zero + ":MAGNitude?": lambda _: _number(self._dark_w),
        }

    def reset(self) -> None:
        self.range_w = _TOP_W
        self.unit, self.auto_range, self.samples, self.wavelength_nm = "W", True, 1, 1550.0
        self._dark_w = self._zeroed_at_s = 0.0
        self._last_w: float | None = None

    @property
    def range_w(self) -> float:
        return self._range_w

    @range_w.setter
    def range_w(self, watts: float) -> None:
        self._range_w, self.auto_range = watts, False

    def _sample(self) -> float:
        self.spend(_SAMPLE_S)
        return self.read(1, optical=True)

    def _initiate(self, _: Call) -> None:
        watts = sum(self._sample() for _ in range(self.samples)) / self.samples
        top_w = _TOP_W if self.auto_range else self.range_w
        self._last_w = OVERLOAD if watts > top_w else watts - self._dark_w

    def _fetch(self, _: Call) -> str:
        watts = self._last_w
        if watts is None:
            raise ScpiError(-230)
        return _number(watts if self.unit == "W" or watts == OVERLOAD else dbm(watts))

    def _read(self, call: Call) -> str:
        self._initiate(call)
        return self._fetch(call)

    def _zero(self, _: Call) -> None:
        # Whatever light falls on the head now is taken for dark.
        self._dark_w = min(self._sample(), _TOP_W)
        self._zeroed_at_s = self.clock.now + _ZEROING_S
