"""Columns of the residuals' Jacobian, each measured by moving one parameter alone."""

import os
from dataclasses import dataclass

import numpy as np

from hil.chip import Floats, Indices, Settings
from hil.optimisers.queries import Queries
from hil.task import Batch

X = lambda k, d: float(os.environ.get("X_" + k, d))
NOISY = 2e-5
"""Past this rms noise, probes go both ways and readings are repeated."""
_TANGENT = 1e-5


@dataclass(frozen=True)
class Linearised:
    residuals: Floats
    """(M,), from readings that the Jacobian does not share."""
    jacobian: Floats
    """(K + unknowns, M)."""


class Prober:
    """Sizes each probe from the response that its parameter showed when it was last probed."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        layout = queries.layout
        last = layout.stages[-1]
        self.linear = np.zeros(layout.parameters, bool)
        """The outputs are exactly linear in these, so their probes can be large and one-sided."""
        if last.layer.activation == "none":
            self.linear[last.biases if last.layer.optical else slice(last.weights.start, None)] = (
                True
            )
        self.response = queries.state.memory.setdefault("response", np.full(layout.parameters, 0.2))
        """The rms change of the outputs for a unit change of each parameter."""

    @property
    def noisy(self) -> bool:
        return self._queries.state.noise > NOISY

    def cost(self, chosen: Indices) -> np.typing.NDArray[np.int64]:
        """The settings that each of the `chosen` parameters takes."""
        return 1 + (self.noisy & ~self.linear[chosen]).astype(np.int64)

    def _ends(self, chosen: Indices, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The two values that each parameter is read at. One may be its present value."""
        state, controls = self._queries.state, self._queries.controls[chosen]
        here = state.setting[chosen]
        # Noise against the error of a difference: first order one-sided, second order central.
        change = (
            X("central", 1.0) * state.noise ** (1 / 3)
            if self.noisy
            else X("forward", 1.5) * state.noise**0.5
        )
        largest = X("largest", 0.4) if self.noisy else X("largestf", 0.05)
        size = np.minimum(change / (self.response[chosen] + 1e-12), largest)
        size = np.where(self.linear[chosen], X("linear", 0.5), np.maximum(size, controls.step))
        size = np.maximum(size, 1e-4) * rng.choice([-1.0, 1.0], len(chosen))
        size = np.where((here + size > controls.high) | (here + size < controls.low), -size, size)
        ahead = controls.nearest((here + size).clip(controls.low, controls.high))
        behind = controls.nearest((2 * here - ahead).clip(controls.low, controls.high))
        return ahead, np.where(self.cost(chosen) == 2, behind, here)

    def linearise(
        self, batch: Batch, chosen: Indices, readings: int, rng: np.random.Generator
    ) -> Linearised:
        """Probe the `chosen` parameters. The present setting is read `readings` times.

        Noise that the residuals shared with the Jacobian would bias every step the same way.
        """
        queries, state = self._queries, self._queries.state
        ahead, behind = self._ends(chosen, rng)
        paired = self.cost(chosen) == 2
        index = np.concatenate([np.zeros(readings, np.int64), chosen, chosen[paired]])
        value = np.concatenate([np.full(readings, state.setting[0]), ahead, behind[paired]])
        outputs = queries.outputs(
            Settings(state.setting, index[:, None], value[:, None]), batch.inputs
        )
        present, slopes, others = np.split(outputs, [readings, readings + len(chosen)])
        own = max(readings // 4, 1)
        base, independent = (
            present[:own].mean(axis=0),
            present[-max(readings - own, 1) :].mean(axis=0),
        )
        slopes[paired] -= others
        slopes[~paired] -= base
        slopes /= (ahead - behind)[:, None, None]
        power = np.einsum("kno,kno->k", slopes, slopes) / base.size
        self.response[chosen] = np.sqrt(power)
        # The equations' own non-linearity is known, so their tangent is taken on the host.
        unknowns = len(state.unknowns)
        moved = np.concatenate(
            [base + _TANGENT * slopes, np.broadcast_to(base, (unknowns + 1, *base.shape))]
        )
        shifts = _TANGENT * np.eye(len(moved), unknowns, -len(chosen))
        residuals = batch.residuals(moved, state.unknowns + shifts)
        return Linearised(
            batch.residuals(independent[None], state.unknowns[None])[0],
            (residuals[:-1] - residuals[-1]) / _TANGENT,
        )
