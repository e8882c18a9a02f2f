"""Figures of sweeps and surveys. They need no display."""

import math

import numpy as np
from matplotlib.figure import Figure

from hil.heaters.estimate import Estimate
from hil.heaters.fringe import fitted_curve
from hil.heaters.measure import SurveyReadings
from hil.heaters.survey import Survey
from hil.heaters.sweep import SweepFit


def plot_sweep(fit: SweepFit) -> Figure:
    """The readings with their fit, over the misfit. Rows that were left out are marked."""
    figure = Figure(figsize=(7, 5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    trace, fringe, drives = fit.trace, fit.trace.fringe, fit.drives[fit.trace.fitted]
    top.plot(drives, fringe.points.values, ".", label="measured")
    top.plot(*fitted_curve(fringe, drives, fringe.points.heat), label="fit")
    for reason, rows in trace.left_out.items():
        if rows.any():
            top.plot(fit.drives[rows], trace.points.values[rows], "x", label=f"left out: {reason}")
    top.legend()
    linear = {"dBm": " as mW", "dB": " as a ratio"}.get(fit.signal_unit or "", "")
    top.set_ylabel(fit.signal + linear, parse_math=False)
    top.set_title(f"{fit.fringes:.2f} fringes, residual {fit.residual:.2%} of the swing")
    bottom.plot(drives, fringe.misfit, ".")
    bottom.axhline(0, color="C1")
    bottom.set_xlabel(fit.drive, parse_math=False)
    bottom.set_ylabel("misfit")
    return figure


def plot_fringes(survey: Survey) -> Figure:
    """One panel for each heater that was swept: its strongest path, and the fit."""
    across = math.ceil(math.sqrt(len(survey.sweeps))) or 1
    down = math.ceil(len(survey.sweeps) / across) or 1
    figure = Figure(figsize=(1 + 2.2 * across, 0.6 + 1.7 * down), layout="constrained")
    for place, (number, sweep) in enumerate(survey.sweeps.items()):
        axes, heater = figure.add_subplot(down, across, place + 1), survey.heaters[number]
        axes.plot(sweep.phases, sweep.points.values[:, sweep.points.strongest], "o", markersize=4)
        if sweep.fringe:
            axes.plot(*fitted_curve(sweep.fringe, sweep.phases, sweep.points.heat))
        result = f"gain {heater.gain}" if heater.gain else heater.status
        axes.set_title(f"heater {number}: {result}", fontsize=8)
        axes.tick_params(labelsize=7)
    figure.supxlabel("nominal phase (rad)")
    figure.supylabel("reading")
    return figure


def plot_survey(survey: Survey, readings: SurveyReadings) -> Figure:
    """Each figure that the survey has, channel by channel, and the I-V curves."""
    heaters, detectors = survey.heaters, survey.detectors
    panels: list[tuple[str, str, list[Estimate | None]]] = [
        ("detector", "dark level", [detector.dark for detector in detectors]),
        ("detector", "rms noise", [detector.noise for detector in detectors]),
        ("detector", "relative gain", [detector.gain for detector in detectors]),
        ("heater", "resistance (Ω)", [heater.resistance_ohm for heater in heaters]),
        ("heater", "$P_π$ (mW)", [heater.p_pi_mw for heater in heaters]),
    ]
    panels = [panel for panel in panels if any(panel[2])]
    down = math.ceil((len(panels) + bool(len(readings.volts))) / 3) or 1
    figure = Figure(figsize=(10, 0.4 + 2.6 * down), layout="constrained")
    for place, (kind, label, estimates) in enumerate(panels):
        axes = figure.add_subplot(down, 3, place + 1, xlabel=kind, ylabel=label)
        known = np.array([(n, e.value, e.error) for n, e in enumerate(estimates) if e])
        axes.errorbar(known[:, 0], known[:, 1], known[:, 2], fmt=".")
        axes.locator_params(axis="x", integer=True)
    if len(readings.volts):
        axes = figure.add_subplot(down, 3, len(panels) + 1, xlabel="V", ylabel="mA")
        order = readings.drive_phases.argsort(axis=0)
        volts, amps = (np.take_along_axis(a, order, 0) for a in (readings.volts, readings.amps))
        axes.plot(volts, 1e3 * amps, ".-", linewidth=0.5, markersize=2)
    faults = survey.faults
    more = f", and {len(faults) - 4} more faults" if len(faults) > 4 else ""
    figure.suptitle(", ".join(faults[:4]) + more or "no faulty channel found")
    return figure
