"""Evolutionary algorithms as machines, whose hyperparameters a policy sets in each generation."""
