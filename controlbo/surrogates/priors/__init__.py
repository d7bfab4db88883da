"""Models of the machine that a GP takes as its mean: the user's physics, or learned dynamics."""
