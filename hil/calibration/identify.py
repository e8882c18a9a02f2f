"""From readings at random settings to a twin, with nothing known of the block but its plan."""

from dataclasses import replace

import numpy as np

from hil.calibration.calibration import POOR
from hil.calibration.circuit import Array
from hil.calibration.fit import COARSE, EVERYTHING, fit
from hil.calibration.loops import close_loops
from hil.calibration.powerflow import PowerFlow, follow_power
from hil.calibration.twin import Twin, as_parts
from hil.chip import Floats

_STARTS = 3


def identify(design: Twin, phases: Floats, measured: Array, noise: float) -> tuple[Twin, bool]:
    """The twin of a block that read `measured` (K, rows, columns) at random nominal `phases`, and
    whether it explains them. If not, more readings may help.

    `design` gives the block, its detectors, its controls and its dark levels. `noise` is the rms
    noise of a reading.
    """

    def misfit(twin: Twin) -> float:
        return float(np.sqrt(np.mean((twin.matrices(phases) - measured) ** 2)))

    few, near = slice(3 * design.block.phases + 32), 2 * noise + POOR * float(measured.std())
    coarse = fit(first_guess(design, phases, measured), phases[few], measured[few], COARSE, 0.05)
    fits, rng = [], np.random.default_rng(0)
    for _ in range(_STARTS):
        # A real mesh's readings show its couplers' errors only in pairs. From zero they would have
        # no slope, and from some starts two parts of the mesh settle on opposite signs.
        start = replace(coarse, splitting=0.003 * rng.standard_normal(coarse.splitting.shape))
        fits.append(fit(start, phases, measured, EVERYTHING, 0.02))
        if design.block.kind != "svd" or not 1.2 * noise + 1e-5 < misfit(fits[-1]) < near:
            break
    best = min(fits, key=misfit)
    return best, misfit(best) < near


def first_guess(design: Twin, phases: Floats, measured: Array) -> Twin:
    """A twin with each shifter's offset and gain roughly right, from which a fit converges."""
    block, lit = design.block, measured - design.dark[:, None]
    power = lit**2 if design.detectors == "balanced" else lit
    power = np.ascontiguousarray(np.moveaxis(power, 0, -1), dtype=np.float32)
    drive = design.drive(phases)

    def guess(flow: PowerFlow) -> tuple[float, Twin, PowerFlow]:
        shifters = design.shifters.copy()
        shifters[:, :2] = close_loops(block, drive, power, flow)
        twin = _with_ports(replace(design, shifters=shifters), phases, lit, flow)
        return float(np.linalg.norm(twin.matrices(phases) - measured)), twin, flow

    best = guess(follow_power(block, drive[:, : block.mzis], power))
    # A rotation that never moves splits power alike at θ and at -θ, so both must be tried.
    still = ~best[1].working
    for mzi in np.flatnonzero(still) if block.kind == "svd" else ():
        mirrored = np.where(np.arange(block.mzis) == mzi, -1, 1) * best[2].offset
        best = min(best, guess(replace(best[2], offset=mirrored)), key=lambda trial: trial[0])
    return best[1]


def _with_ports(twin: Twin, phases: Floats, lit: Array, flow: PowerFlow) -> Twin:
    """`twin` with the gain of each input and detector."""
    gains = np.sqrt(flow.ports[..., 0])
    if twin.detectors == "balanced":
        # Power says nothing of the ports' signs or phases. The readings' correlation does.
        fields = twin.fields(twin.true_phases(phases))
        gains = np.sum(lit * fields.conj(), axis=0) / np.sum(np.abs(fields) ** 2 + 1e-12, axis=0)
        gains = gains.real if twin.block.kind == "svd" else 2 * gains
    left, sizes, right = np.linalg.svd(gains)
    spread = np.sqrt(twin.block.columns)
    response, launch = left[:, 0] * sizes[0] / spread, np.diag(right[0] * spread)
    return replace(twin, response=as_parts(response), launch=as_parts(launch))
