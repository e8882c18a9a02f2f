"""Pictures of a calibration."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hil.calibration.calibration import Calibration
from hil.calibration.stored import Stored, load_calibration
from hil.calibration.twin import Twin
from hil.heaters.measure import SurveyReadings
from hil.heaters.plots import plot_fringes, plot_survey
from hil.heaters.survey import analyse
from hil.runs.run import load


def figures(run: Stored, block: int | None = None) -> dict[str, Figure]:
    """A run's `summary`, and where it took those readings its `fringes` and `survey`.

    They show one `block`, by default the one with the most phases.
    """
    calibration = load_calibration(run)
    block = _largest(calibration) if block is None else block
    twin, drawn = calibration.twin(block), {"summary": plot_calibration(calibration, block)}
    if arrays := load(run).reader.arrays(f"survey/{block}"):
        readings = SurveyReadings(**arrays)
        survey = analyse(twin.block, twin.detectors, readings)
        drawn["survey"] = plot_survey(survey, readings)
        if survey.sweeps:
            drawn["fringes"] = plot_fringes(survey)
    return drawn


def plot_calibration(calibration: Calibration, block: int | None = None) -> Figure:
    """Every block's matrix error before and after, and one block's crosstalk and shifters."""
    block = _largest(calibration) if block is None else block
    twin = calibration.twin(block)
    figure = Figure(figsize=(13, 3.9))
    left, middle, right = figure.subplots(1, 3, width_ratios=(1, 1.1, 1.3))
    figure.subplots_adjust(left=0.06, right=0.98, top=0.83, bottom=0.13, wspace=0.25)
    _errors(left, calibration)
    _crosstalk(middle, twin)
    _gains(right, twin)
    figure.suptitle(
        f"{calibration.chip}: matrix error {calibration.matrix_error:.2e} from "
        f"{calibration.programmings:,} programmings. The maps show block {block}",
        parse_math=False,
    )
    return figure


def _largest(calibration: Calibration) -> int:
    return int(np.argmax([block.twin.block.phases for block in calibration.blocks]))


def _errors(axes: Axes, calibration: Calibration) -> None:
    for name, colour in (("before", "0.6"), ("after", "C0")):
        scores = [getattr(block, name).errors for block in calibration.blocks]
        places = [n + np.linspace(-0.3, 0.3, len(errors)) for n, errors in enumerate(scores)]
        axes.plot(np.concatenate(places), np.concatenate(scores), ".", color=colour, label=name)
    count = len(calibration.blocks)
    axes.set_xticks(range(0, count, -(-count // 10)))
    axes.set(yscale="log", xlabel="block", title="matrix error on each fresh setting")
    axes.minorticks_off()
    axes.legend(frameon=False)


def _crosstalk(axes: Axes, twin: Twin) -> None:
    # A dead heater warms nothing, so its share is not known.
    shares = np.ma.masked_where((twin.block.adjacency == 0) | ~twin.working, 100 * twin.crosstalk)
    axes.figure.colorbar(axes.imshow(shares, cmap="viridis"), ax=axes, pad=0.03)
    axes.set(xlabel="heater driven", ylabel="heater warmed", title="crosstalk (%)")


def _gains(axes: Axes, twin: Twin) -> None:
    columns, heights = twin.block.positions.T
    # A complex mesh's φ shifters sit just before their MZIs.
    kinds = np.arange(twin.block.phases) // twin.block.mzis
    x, y = np.resize(columns, len(kinds)) - 0.4 * kinds, np.resize(heights, len(kinds))
    live = twin.working
    axes.plot(x[~live], y[~live], "x", color="C3")
    axes.figure.colorbar(axes.scatter(x[live], y[live], 70, twin.gain[live]), ax=axes, pad=0.03)
    axes.invert_yaxis()
    axes.set(xlabel="column", yticks=[], title="each shifter's true over nominal phase")
