"""Adapters for real machines."""
