"""`aim = "hold"`: staying at a peak that moves."""
