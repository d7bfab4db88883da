"""Measures how campaigns and methods do."""
