"""Where a shot may go: coordinates, the allowed region, and the search over it."""
