"""The default optimiser beside its peers, on problems of many kinds. It uses only controlbo's public interface."""
