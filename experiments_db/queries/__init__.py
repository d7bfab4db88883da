"""Reads stored shots: the history that models see, filters, SQL views, exports and corrections."""
