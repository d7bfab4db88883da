"""The Gaussian-process optimiser behind `gp`, `multiscale`, `paper` and `model`."""
