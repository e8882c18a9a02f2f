"""Stored runs: writing, reading, drawing and predicting from them."""
