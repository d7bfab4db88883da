"""The report: one page that works offline, and its figures. `views.py` lists what is on it."""
