"""Keeping every exchange with a chip, and playing a run again from them with no hardware."""
