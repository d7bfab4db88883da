"""Reads recorded files, and stores their shots."""
