"""Lattice Gauss-Newton: zeroth-order steps that use the whole vector of residuals."""

import math
import os

import numpy as np

from hil.chip import Floats, Indices, Settings
from hil.optimisers.choice import Chooser
from hil.optimisers.jacobian import Linearised, Prober
from hil.optimisers.lattice import LatticeSolver
from hil.optimisers.queries import Queries, Spent
from hil.optimisers.spec import OptimiserSpec
from hil.task import Batch, Task

X = lambda k, d: float(os.environ.get("X_" + k, d))
_SPREAD = 4.0
_DAMPINGS = np.array([1 / _SPREAD, 1, _SPREAD])
_FEWEST_PROBES = 8
_SAMPLE = 10


class GaussNewton:
    """A step's coordinates are the probed parameters, the unknowns, and the outputs' gains."""

    def __init__(self, spec: OptimiserSpec, task: Task, queries: Queries) -> None:
        self._spec, self._task, self._queries = spec, task, queries
        self._prober, self._chooser = Prober(queries), Chooser(queries)
        self._controls = queries.controls.extended(task.unknowns + self._prober.gains)
        self._damping = queries.state.memory.setdefault("damping", np.array([1e-2]))
        layout = queries.layout
        self._per_point: dict[bool, tuple[float, float]] = {}
        self._stiffness = np.ones(len(self._controls.step))
        """Each coordinate's share of the damping: the less linear the response, the more."""
        for stage in layout.stages:
            for core in stage.cores:
                self._stiffness[core.phases] = max(stage.layer.gain, 1) ** X("gainp", 0) * (
                    X("ttm", 1) if stage.layer.tt else X("phm", 1)
                )
        self._stiffness[: layout.parameters][self._prober.linear] = X("linmetric", 1)
        self._stiffness[layout.stages[-1].biases] = X("biasmetric", 0.01)
        self._stiffness[layout.parameters + task.unknowns :] = X("gainmetric", 0.01)

    def step(self, rng: np.random.Generator) -> dict[str, float]:
        queries, state = self._queries, self._queries.state
        progress = queries.progress
        readings, repeats = (
            (int(X("readings", 12)), int(X("repeats", 2))) if self._prober.noisy else (1, 1)
        )
        probes, points = self._sizes()
        batch = self._batch(points, rng)
        polishing = progress > X("polish", 0.88) and self._prober.gains > 0
        chosen = self._chooser.pick(probes, rng, self._prober.linear if polishing else None)
        room = queries.affordable(len(batch.inputs)) - readings - 3 * int(X("rounds", 2)) * repeats
        affordable = np.sort(chosen[np.cumsum(self._prober.cost(chosen)) <= room])
        if len(affordable) < min(_FEWEST_PROBES, len(chosen)):
            raise Spent
        local = self._prober.linearise(batch, affordable, readings, rng)
        loss = float(local.residuals @ local.residuals)
        # Fitting a batch's own scatter would move a parameter by about `stride`, and no more.
        stride = X("s0", 0.1) * (X("s1", 0.1) / X("s0", 0.1)) ** progress
        damping = max(self._damping[0], _SPREAD * loss / len(local.residuals) / stride**2, 1e-14)
        which = np.append(affordable, np.arange(len(state.setting), len(self._stiffness)))
        after, best, move = self._search(batch, local, which, damping * _DAMPINGS, repeats)
        if after < loss + 1.3 * local.noise / repeats:
            if polishing:
                done = state.memory.setdefault("polished", np.zeros(1))
                move = move / (1 + X("avg", 0.3) * done[0])
                done += 1
            state.setting, state.unknowns = np.split(self._moved(which, move), [len(state.setting)])
            self._damping[0] = damping * _DAMPINGS[best] ** 0.5
            self._chooser.credit(affordable, (move**2 * self._stiffness[which])[: len(affordable)])
        else:
            self._damping[0] = min(damping * _SPREAD, 1e12)
        return {
            "loss": loss,
            "damping": damping,
            "after": after,
            "slack": local.noise,
            "M": len(local.residuals),
        }

    def _sizes(self) -> tuple[int, int]:
        """The probes and the points of this step.

        A larger budget buys more steps and larger ones alike. There are somewhat more residuals
        than probes at first, and several times more at the end, when their scatter matters most.
        """
        spec, budget = self._spec, self._queries.budget
        steps = X("steps", 200) * (budget.inferences / 3e7) ** (1 / 3)
        rows, residuals = self._point_costs()
        surplus = X("surplus", 1.5) / residuals
        per_square = surplus * rows * (2.5 if self._prober.noisy else 1.6)
        probes = min(math.sqrt(budget.inferences / steps / per_square), X("most", 384))
        if budget.programmings:
            probes = min(probes, budget.programmings / 50)
        probes = spec.probes or max(round(probes), 2 * _FEWEST_PROBES)
        points = spec.points or surplus * min(probes, self._chooser.movable)
        return probes, math.ceil(points * X("grow", 3) ** (self._queries.progress ** X("growp", 2)))

    def _point_costs(self) -> tuple[float, float]:
        """The input rows that a point takes, and the residuals that it gives."""
        noisy, state = self._prober.noisy, self._queries.state
        if noisy not in self._per_point:
            sample = self._task.draw(np.random.default_rng(0), _SAMPLE, 0, state.noise)
            flat = np.zeros((1, len(sample.inputs), len(state.stretch)))
            count = sample.residuals(flat, state.unknowns[None]).size
            self._per_point[noisy] = len(sample.inputs) / _SAMPLE, count / _SAMPLE
        return self._per_point[noisy]

    def _batch(self, points: int, rng: np.random.Generator) -> Batch:
        queries, state = self._queries, self._queries.state
        over = X("over", 4)
        batch = self._task.draw(rng, round(over * points), queries.progress, state.noise)
        if over > 1:
            [outputs] = queries.outputs(Settings.repeated(state.setting), batch.inputs)
            batch = batch.focused(outputs, state.unknowns, 1 / over, rng)
        return batch

    def _here(self) -> Floats:
        state = self._queries.state
        return np.concatenate([state.setting, state.unknowns, np.zeros(self._prober.gains)])

    def _moved(self, which: Indices, move: Floats) -> Floats:
        """The setting and the unknowns, after a `move` of the coordinates `which`."""
        here, last = self._here(), self._queries.layout.stages[-1]
        there = here.copy()
        there[which] = self._controls[which].nearest(here[which] + move)
        there, gains = np.split(there, [len(there) - self._prober.gains])
        if len(gains):
            there[last.weights] += gains.repeat(last.layer.inputs) * here[last.weights]
        return there

    def _search(
        self, batch: Batch, local: Linearised, which: Indices, dampings: Floats, repeats: int
    ) -> tuple[float, int, Floats]:
        """The least loss that is read, with the number of its damping and its move.

        Each damping's move is tried on the chip, corrected with the same Jacobian for what the
        linear model missed, and tried again. A trial costs what one column of the Jacobian does.
        """
        jacobian, controls, here = local.jacobian, self._controls[which], self._here()[which]
        curvature = jacobian @ jacobian.T
        curvature[np.diag_indices(len(which))] *= 1 + 1e-12
        stiffness = dampings[:, None] * self._stiffness[which]
        pull = np.zeros(len(which))
        lin = np.append(
            self._prober.linear, np.zeros(len(self._stiffness) - len(self._prober.linear), bool)
        )[which] & (self._stiffness[which] > 0.02)
        pull[lin] = X("decay", 0) * local.noise
        solvers = [LatticeSolver(curvature + np.diag(row + pull), controls) for row in stiffness]
        moves = np.zeros_like(stiffness)
        residuals = np.tile(local.residuals, (len(dampings), 1))
        best = np.inf, 0, moves[0]
        for _ in range(int(X("rounds", 2))):
            gradients = residuals @ jacobian.T + stiffness * moves + pull * (here + moves)
            changes = [
                s.move(here + m, g) for s, m, g in zip(solvers, moves, gradients, strict=True)
            ]
            moves = moves + changes
            trials = np.array([self._moved(which, move) for move in moves])
            residuals = self._queries.residuals(batch, trials, repeats)
            losses = np.square(residuals).sum(axis=1)
            if losses.min() < best[0]:
                best = float(losses.min()), int(losses.argmin()), moves[losses.argmin()]
        return best
