"""Fits a twin of a chip from its readings, and puts that twin to use."""
