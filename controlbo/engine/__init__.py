"""Proposes, checks, fires and records shots."""
