"""The Bayesian optimiser behind `gp`, `multiscale`, `paper` and `model`."""
