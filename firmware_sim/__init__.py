"""A simulated lab: the instruments' side of the wire, joined to a simulated photonic chip."""

from firmware_sim.lab import Lab
from firmware_sim.spec import LabSpec, load

__all__ = ["Lab", "LabSpec", "load"]
