"""Heaters and detectors, one channel at a time: from a lab's sweep files, or through a chip."""
