"""Lattice Gauss-Newton: zeroth-order steps that use the whole vector of residuals."""

import os

import numpy as np

from hil.chip import Indices
from hil.optimisers.jacobian import Prober
from hil.optimisers.lattice import LatticeSolver
from hil.optimisers.queries import Queries, Spent
from hil.optimisers.spec import OptimiserSpec
from hil.task import Task

X = lambda k, d: float(os.environ.get("X_" + k, d))


class GaussNewton:
    def __init__(self, spec: OptimiserSpec, task: Task, queries: Queries) -> None:
        self._spec, self._task, self._queries = spec, task, queries
        self._controls = queries.controls.extended(task.unknowns)
        self._prober = Prober(queries)
        memory, count = queries.state.memory, queries.layout.parameters
        self._merit = memory.setdefault("merit", np.full(count, np.nan))
        self._damping = memory.setdefault("damping", np.array([X("damp0", 1e-2)]))
        self._movable = queries.controls.high - queries.controls.low >= queries.controls.step

    def _choose(self, count: int, rng: np.random.Generator) -> Indices:
        merit = self._merit.copy()
        for tensor in self._queries.layout.tensors:
            part = merit[tensor]
            seen = ~np.isnan(part)
            mean = part[seen].mean() if seen.any() else 1.0
            part[:] = np.where(seen, part + X("share", 0.2) * mean, mean)
        merit = merit ** X("greed", 0.7)
        merit += X("floor", 0.02) * merit.mean()
        keys = rng.exponential(size=len(merit)) / merit
        keys[~self._movable] = np.inf
        return np.argsort(keys)[: min(count, int(self._movable.sum()))]

    def step(self, rng: np.random.Generator) -> dict[str, float]:
        queries, state, spec = self._queries, self._queries.state, self._spec
        progress, noisy = queries.progress, self._prober.noisy
        probes = spec.probes or 128
        points = round((spec.points or 100) * X("grow", 3) ** (progress ** X("growp", 2)))
        over = X("over", 1)
        batch = self._task.draw(rng, round(over * points), progress, state.noise)
        here = np.append(state.setting, state.unknowns)
        if over > 1:
            batch = batch.focused(queries.residuals(batch, here[None])[0], 1 / over, rng)
        readings, repeats = (int(X("readings", 12)), int(X("repeats", 2))) if noisy else (1, 1)
        rounds = int(X("rounds", 2))
        chosen = self._choose(probes, rng)
        room = queries.affordable(len(batch.inputs)) - readings - 3 * rounds * repeats
        chosen = np.sort(chosen[np.cumsum(self._prober.cost(chosen)) <= room])
        if len(chosen) < min(8, probes, self._movable.sum()):
            raise Spent
        local = self._prober.linearise(batch, chosen, readings, rng)
        which = np.append(chosen, np.arange(len(state.setting), len(here)))
        jacobian = local.jacobian
        curvature = jacobian @ jacobian.T
        loss = float(local.residuals @ local.residuals)
        metric = np.ones(len(which))
        metric[: len(chosen)] = (self._prober.response[chosen] / 0.1) ** 2 * X("resp", 0.0) + 1
        metric[: len(chosen)][self._prober.linear[chosen]] = X("linmetric", 1)
        floor = (
            loss
            / len(local.residuals)
            / (X("s0", 0.1) * (X("s1", 0.1) / X("s0", 0.1)) ** (progress ** X("sp", 1))) ** 2
        )
        spread = X("spread", 4)
        centre = max(self._damping[0], floor * spread)
        dampings = centre * np.array([1 / spread, 1, spread])
        controls = self._controls[which]
        pull = np.zeros(len(which))
        pull[: len(chosen)] = self._prober.linear[chosen] * X("decay", 0)
        solvers = [
            LatticeSolver(curvature + np.diag(d * metric + pull), controls) for d in dampings
        ]
        moves = np.zeros((3, len(which)))
        residuals = np.tile(local.residuals, (3, 1))
        best, best_move, best_k = np.inf, None, 2
        for _ in range(rounds):
            for k, solver in enumerate(solvers):
                at = here[which] + moves[k]
                gradient = (
                    jacobian @ residuals[k]
                    + X("geo", 1) * dampings[k] * metric * moves[k]
                    + pull * at
                )
                moves[k] += solver.move(at, gradient)
            trials = np.tile(here, (3, 1))
            trials[:, which] = controls.nearest(here[which] + moves)
            residuals = queries.residuals(batch, trials, repeats)
            losses = np.square(residuals).sum(axis=1)
            if losses.min() < best:
                best_k = int(losses.argmin())
                best, best_move, best_trial = losses.min(), moves[best_k].copy(), trials[best_k]
        slack = 0.0
        if noisy:
            dummy = batch.residuals(
                np.stack(
                    [
                        0 * (z := rng.normal(size=(len(batch.inputs), len(state.stretch)))),
                        z * state.noise,
                    ]
                ),
                np.tile(state.unknowns, (2, 1)),
            )
            slack = np.square(dummy[1] - dummy[0]).sum()
        if best < loss + slack * 1.3 / repeats:
            state.setting, state.unknowns = np.split(best_trial, [len(state.setting)])
            self._damping[0] = centre * spread ** ((best_k - 1) * X("adapt", 0.5))
            used = (best_move**2 * metric)[: len(chosen)]
            used = used / (used.mean() + 1e-30)
            old = self._merit[chosen]
            self._merit[chosen] = np.where(
                np.isnan(old), used, old + X("learn", 0.3) * (used - old)
            )
        else:
            self._damping[0] = centre * spread
        return {
            "loss": loss,
            "damping": centre,
            "after": float(best),
            "floor": floor,
            "slack": slack,
            "M": len(local.residuals),
        }
