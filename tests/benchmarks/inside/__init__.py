"""Forecasts, stops and new plans inside a shot."""
