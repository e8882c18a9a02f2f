"""Reading a trained network through the chip, counted apart from training."""

from dataclasses import dataclass

import numpy as np

from hil.chip import NOISY, Chip, Floats, Purpose, Settings
from hil.optimisers.state import State
from hil.problems.task import PdeTask
from hil.task import Subject
from hil.training.trainer import Trainer

_CALL_VALUES = 1 << 20
_CHECK_ROWS = 10_000


@dataclass(frozen=True)
class Scored:
    points: Floats
    predicted: Floats
    truth: Floats
    score: float | None
    inferences: int


def read_outputs(
    chip: Chip, subject: Subject, state: State, points: Floats, readings: int
) -> Floats:
    """(N, O): the mean of `readings` at `points`, in the subject's units."""
    rows = max(_CALL_VALUES // max(points.shape[1], readings * len(subject.outputs)), 1)
    setting = Settings.repeated(state.setting, readings)
    means = [
        chip.evaluate(
            setting,
            subject.encode(points[start : start + rows]),
            Purpose.SCORING.request(state.requests + number),
        ).mean(axis=0, dtype=np.float64)
        for number, start in enumerate(range(0, len(points), rows))
    ]
    return subject.decode(points, np.concatenate(means) * state.stretch)


def score(
    chip: Chip, subject: Subject, state: State, reference: tuple[Floats, Floats], readings: int
) -> Scored:
    points, truth = reference
    predicted = read_outputs(chip, subject, state, points, readings)
    return Scored(points, predicted, truth, subject.score(predicted, truth), readings * len(points))


def residual(trainer: Trainer) -> float | None:
    """The equations' residual on fresh points, as a share of the size of the solution.

    The product of two independent readings leaves the noise out of it.
    """
    state, task = trainer.state, trainer.task
    if not isinstance(task, PdeTask):
        return None
    batch = task.check(_CHECK_ROWS if not trainer.bench else _CHECK_ROWS // 10, state.noise)
    readings = 16 if state.noise > NOISY else 2
    request = Purpose.SCORING.request(state.requests)
    outputs = trainer.chip.evaluate(
        Settings.repeated(state.setting, readings), batch.inputs, request
    )
    state.scoring_inferences += readings * len(batch.inputs)
    halves = (outputs * state.stretch).reshape(2, -1, *outputs.shape[1:]).mean(axis=1)
    first, second = batch.residuals(halves, np.tile(state.unknowns, (2, 1)))
    size = np.sqrt(np.mean((halves[0] + task.units.offset / task.units.scale) ** 2))
    return float(np.sqrt(max(first @ second, 0)) / max(min(size, 1 + halves[0].std()), 1e-12))
