"""The training loop, over any chip."""
