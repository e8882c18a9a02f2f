"""Zeroth-order optimisers. They see a chip's outputs, and nothing of how it makes them."""
