"""Multi-scale BO beside its baselines, each of which is given the same archive."""
