"""One module per schema revision. A released one never changes."""
