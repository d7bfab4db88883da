"""The Gaussian process of one outcome. `model.py` has the notation."""
