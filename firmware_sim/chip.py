"""The light's way through the chip: inputs, a mesh, and the signal on each detector."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from firmware_sim import shifters
from firmware_sim.detectors import Detector, Recorder
from firmware_sim.shifters import Floats, Shifters
from firmware_sim.spec import BlockSpec, LabSpec
from hil.optics.block import fabricate, transfer
from hil.optics.mesh import Passives

Fields = NDArray[np.complex128]

_MONITOR = 0.5


class Modulators:
    """Every input modulator of one kind, thermal or electro-optic. Blocks may share them."""

    def __init__(self, lab: LabSpec, recorder: Recorder, count: int, thermal: bool) -> None:
        rng = np.random.default_rng([lab.seed, 1, thermal])
        bias = lab.modulators.bias_rad * rng.random(count)
        drift = lab.optics.drift_rad_per_hour * rng.standard_normal(count)
        neighbours = np.eye(count, k=1) + np.eye(count, k=-1)
        if thermal:
            crosstalk = lab.heaters.crosstalk * neighbours
            self.bank = Shifters(recorder, bias, drift, crosstalk, lab.heaters.settle_s)
            self.loads = shifters.heaters(self.bank, lab.heaters, rng)
        else:
            self.bank = Shifters(recorder, bias, drift, 0 * neighbours)
            self.loads = shifters.linear(self.bank, math.pi / lab.modulators.v_pi)
        self._leak = 1j * 10 ** (-lab.modulators.extinction_db / 20)

    def fields(self, phases: Floats, _ports: int) -> Fields:
        # Unequal arms leave a little light at the null, in quadrature with the signal.
        half = phases / 2
        return np.asarray(np.sin(half) + self._leak * np.cos(half))


class Switches:
    """Every 1×N switch. A level of n lights port n, counted from 1."""

    def __init__(self, recorder: Recorder, count: int) -> None:
        self.bank = Shifters(recorder, np.zeros(count), np.zeros(count), np.zeros((count, count)))
        self.loads = shifters.linear(self.bank, 1.0)

    def fields(self, levels: Floats, ports: int) -> Fields:
        return np.asarray(np.arange(1, ports + 1) == round(levels[0]), dtype=np.complex128)


class Core:
    """One block. The matrix is worked out again only when the phases have moved."""

    def __init__(
        self,
        lab: LabSpec,
        number: int,
        recorder: Recorder,
        inputs: Modulators | Switches,
        which: Sequence[int],
    ) -> None:
        spec: BlockSpec = lab.blocks[number]
        self._lab, self._block = lab, spec.block
        self._inputs, self._which = inputs, np.array(which)
        thermal, optics = spec.shifter == "heater", lab.optics
        rng = np.random.default_rng([lab.seed, 0, number])
        errors = fabricate(
            self._block,
            (),
            rng,
            offset_rad=optics.offset_rad,
            crosstalk=lab.heaters.crosstalk * thermal,
            splitting_error=optics.splitting_error,
            loss_spread_db=optics.loss_spread_db,
        )
        zeros = errors.offset.new_zeros(self._block.mzis, 2)
        self._passives = errors.passives or Passives(zeros, zeros[:, 0])
        self.bank = Shifters(
            recorder,
            errors.offset.numpy(),
            optics.drift_rad_per_hour * rng.standard_normal(self._block.phases),
            errors.crosstalk.numpy(),
            lab.heaters.settle_s * thermal,
        )
        if thermal:
            self.loads = shifters.heaters(self.bank, lab.heaters, rng)
        else:
            self.loads = shifters.moscaps(self.bank, lab.moscaps, rng)
        for dead in spec.dead:
            self.loads[dead].cold_ohm, self.loads[dead].feel = math.inf, None
        self._loss_db_per_rad = 0 if thermal else lab.moscaps.loss_db_per_pi / math.pi
        self._age_s = 0.0
        self._matrix = np.empty((0, 0), dtype=np.complex128)
        self._signals: list[float] = []
        self._matrix_of: Floats | None = None
        self._signals_of: tuple[object, object] = None, None
        self.detectors = [self._detector(row) for row in range(spec.rows)]
        self.monitor = self._detector(spec.rows)

    def _detector(self, row: int) -> Detector:
        spec = self._lab.detectors
        low = -spec.span if spec.kind == "balanced" else 0.0
        noise = spec.noise * (spec.span - low)
        # No light is 0 V with noise on both sides of it, so even a power detector's amplifier
        # must reach below zero.
        light = partial(self._signal, row)
        return Detector(light, spec.full_scale_v, spec.full_scale_w, noise, -spec.span, spec.span)

    def age(self, seconds: float) -> None:
        self._age_s += seconds
        self.bank.age(seconds)

    def matrix(self, time_s: float) -> Fields:
        """(rows, columns): the true field matrix."""
        phases = self.bank.phases(time_s)
        if phases is not self._matrix_of:
            passives = self._passives
            if self._loss_db_per_rad:
                driven = self.bank.driven.reshape(-1, self._block.mzis).sum(0)
                loss_db = passives.loss_db + torch.from_numpy(self._loss_db_per_rad * driven)
                passives = Passives(passives.splitting, loss_db)
            with torch.inference_mode():
                self._matrix = transfer(self._block, torch.from_numpy(phases), passives).numpy()
            self._matrix_of = phases
        return self._matrix

    def _signal(self, row: int, time_s: float) -> float:
        """The light on output `row`, in full scales. The row after the last is the monitor."""
        matrix, drives = self.matrix(time_s), self._inputs.bank.phases(time_s)
        if matrix is not self._signals_of[0] or drives is not self._signals_of[1]:
            fields = matrix @ self._inputs.fields(drives[self._which], self._block.columns)
            seen = fields.real if self._lab.detectors.kind == "balanced" else abs(fields) ** 2
            hours = (time_s + self._age_s) / 3600
            coupling = (1 - self._lab.optics.coupling_drift_per_hour) ** max(hours, 0)
            self._signals = [*(coupling * seen).tolist(), coupling * _MONITOR]
            self._signals_of = matrix, drives
        return self._signals[row]
