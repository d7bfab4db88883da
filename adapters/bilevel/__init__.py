"""Simulated bilevel problems, and a recorded table as one."""
