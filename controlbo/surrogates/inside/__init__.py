"""Looks inside a shot while it runs, with the trained model of the shot."""
