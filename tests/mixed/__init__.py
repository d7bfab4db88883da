"""Seeded campaigns that mix the features around the gate, judged by the machine's own log."""
