"""When two settings are one. Both tolerances are shares of a range."""

SAME = 1e-5  # they differ only by rounding: a proposal keeps five digits, and a setpoint of 32 bits about seven
NEAR = 1e-3  # a shot this near to another repeats it, as far as a model can tell
