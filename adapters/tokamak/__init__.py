"""A simulated tokamak, in which a tearing mode grows and ECCD suppresses it. A test bed, not a prediction."""
