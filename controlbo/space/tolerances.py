"""When two settings are one. Both tolerances are shares of a range."""

SAME = 1e-6  # they differ only by rounding, as in a setpoint of 32 bits. Two proposals that differ are further apart
NEAR = 1e-3  # a shot this near to another repeats it, as far as a model can tell
