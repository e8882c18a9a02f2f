"""Train physics-informed neural networks on photonic chips, with no back-propagation."""
