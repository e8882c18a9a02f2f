"""Which parameters to probe: those that were of use before, and a share of all the others."""

import os

import numpy as np

from hil.chip import Floats, Indices
from hil.optimisers.queries import Queries

X = lambda k, d: float(os.environ.get("X_" + k, d))


class Chooser:
    """Many phases of a mesh are dark, or do what cheaper parameters do. Probing them is waste."""

    def __init__(self, queries: Queries) -> None:
        self._layout, controls = queries.layout, queries.controls
        self._merit = queries.state.memory.setdefault("merit", np.full(len(controls.step), np.nan))
        """Each parameter's share in recent steps, about 1 on average. NaN until it is probed."""
        self._dead = controls.high - controls.low < np.maximum(controls.step, 1e-9)
        self.movable = int((~self._dead).sum())

    def pick(self, count: int, rng: np.random.Generator, among=None) -> Indices:
        """Up to `count` parameters, the likeliest first. The outputs' biases always are."""
        merit = self._merit.copy()
        for tensor in self._layout.tensors:
            part = merit[tensor]
            seen = ~np.isnan(part)
            mean = part[seen].mean() if seen.any() else 1.0
            part[:] = np.where(seen, part + X("share", 0.2) * mean, mean)
        merit **= X("greed", 0.7)
        keys = rng.exponential(size=len(merit)) / (merit + X("floor", 0.02) * merit.mean() + 1e-12)
        keys[self._layout.stages[-1].biases] = 0
        keys[self._dead] = np.inf
        if among is not None:
            keys[~among] = np.inf
        return np.argsort(keys)[: min(count, np.isfinite(keys).sum())]

    def credit(self, chosen: Indices, moves: Floats) -> None:
        """Note the squared `moves` that a good step made of the `chosen` parameters."""
        shares, old = moves / (moves.mean() + 1e-30), self._merit[chosen]
        self._merit[chosen] = np.where(
            np.isnan(old), shares, old + X("learn", 0.3) * (shares - old)
        )
