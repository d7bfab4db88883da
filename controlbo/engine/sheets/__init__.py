"""A batch as a sheet: out to the bench, and back with its results."""
