"""Pictures of a training run: its solution, the error, and the learning curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hil.chip import Floats
from hil.runs.run import Run

_MOST_OUTPUTS = 4
_MOST_STEPS = 2000
_METRICS = {"rel_l2_error": "relative L2 error", "accuracy": "share misclassified"}


def plain(text: str) -> str:
    """`text` as it stands, with no dollar sign read as mathematics."""
    return text.replace("$", r"\$")


def summary_figure(run: Run) -> Figure:
    subject, solution = run.job.subject, run.reader.arrays("solution")
    rows = 1 if subject.metric == "accuracy" else min(len(subject.outputs), _MOST_OUTPUTS)
    figure = Figure(figsize=(12.5, 0.5 + 3.1 * rows))
    top, bottom = 1 - 0.7 / figure.get_figheight(), 0.5 / figure.get_figheight()
    grid = figure.add_gridspec(
        rows, 3, left=0.055, right=0.985, top=top, bottom=bottom, wspace=0.33, hspace=0.42
    )
    for row in range(rows if solution else 0):
        left, right = figure.add_subplot(grid[row, 0]), figure.add_subplot(grid[row, 1])
        if subject.metric == "accuracy":
            _classes(left, right, subject.outputs, solution)
        else:
            _output(left, right, subject.inputs, subject.outputs[row], row, solution)
    learning_curve(figure.add_subplot(grid[:, 2]), run)
    summary = run.summary
    title = f"{run.job.name} on {run.job.chip.name}, seed {run.job.seed}"
    if (score := summary.get(subject.metric)) is not None:
        shown = f"accuracy {score:.2%}" if subject.metric == "accuracy" else f"error {score:.2e}"
        title += f": {shown} after {summary['inferences']:.3g} inferences"
    figure.suptitle(plain(title + ", from a warm start" * ("warm_start" in summary)))
    return figure


def learning_curve(axes: Axes, run: Run) -> None:
    steps, metric = run.reader.steps(_MOST_STEPS), run.job.subject.metric
    for key, label, style in (("loss", "loss", "0.65"), ("score", _METRICS[metric], "C0")):
        pairs = np.array([(s["inferences"], s[key]) for s in steps if s[key] is not None])
        if len(pairs):
            wrong = key == "score" and metric == "accuracy"
            values = 1 - pairs[:, 1] if wrong else pairs[:, 1]
            axes.plot(pairs[:, 0], values, color=style, label=label, marker="." * (len(pairs) < 3))
    if axes.lines:
        axes.set_yscale("log")
        axes.legend(frameon=False, loc="upper right")
        axes.minorticks_off()
    axes.set(xlabel="inferences", title="learning curve")


def _output(
    left: Axes, right: Axes, inputs: Sequence[str], name: str, row: int, solution: dict[str, Any]
) -> None:
    points, predicted, truth = (
        solution["points"],
        solution["predicted"][:, row],
        solution["truth"][:, row],
    )
    known = not np.isnan(truth).all()
    left.set_title(f"{name} on the chip")
    right.set_title(f"error of {name}")
    if len(inputs) == 2:
        _map(left, points, predicted, inputs, cmap="viridis")
        if known:
            limit = np.abs(predicted - truth).max()
            _map(right, points, predicted - truth, inputs, cmap="RdBu_r", vmin=-limit, vmax=limit)
    else:
        # In many dimensions, against the last input, which is usually time.
        order = np.argsort(points[:, -1])
        along, style = points[order, -1], "-" if len(inputs) == 1 else ","
        left.plot(along, predicted[order], style)
        if known and len(inputs) == 1:
            left.plot(along, truth[order], "k:", label="reference")
            left.legend(frameon=False)
        right.plot(along, (predicted - truth)[order], style)
        left.set_xlabel(inputs[-1])
        right.set_xlabel(inputs[-1])
    if not known:
        right.clear()
        right.set_axis_off()
        right.text(0.5, 0.5, f"no reference for {name}", ha="center", color="0.4")


def _map(axes: Axes, points: Floats, values: Floats, inputs: Sequence[str], **style: Any) -> None:
    (xs, columns), (ys, rows) = (np.unique(axis, return_inverse=True) for axis in points.T)
    drawn: Any
    if min(len(xs), len(ys)) > 1 and len(xs) * len(ys) <= 1.1 * len(points):
        image = np.full((len(ys), len(xs)), np.nan)
        image[rows, columns] = values
        drawn = axes.pcolormesh(xs, ys, image, rasterized=True, **style)
    else:
        drawn = axes.scatter(*points.T, c=values, s=max(3e4 / len(points), 4), marker="s", **style)
    axes.figure.colorbar(drawn, ax=axes, pad=0.03)
    axes.set(xlabel=inputs[0], ylabel=inputs[1])


def _classes(left: Axes, right: Axes, classes: Sequence[str], solution: dict[str, Any]) -> None:
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (solution["truth"].argmax(1), solution["predicted"].argmax(1)), 1)
    left.figure.colorbar(left.imshow(counts, cmap="Blues"), ax=left, pad=0.03)
    left.set(xlabel="predicted", ylabel="label", title="samples")
    right.bar(range(len(classes)), 1 - counts.diagonal() / np.maximum(counts.sum(1), 1))
    right.set(xlabel="label", title="share misclassified")
    if len(classes) <= 20:
        for axis in (left.xaxis, left.yaxis, right.xaxis):
            axis.set_ticks(range(len(classes)), [plain(name[:12]) for name in classes])
