"""The recent past of signals, as one number for each step."""

import numpy as np
from scipy.signal import lfilter

from experiments_db.vocabulary.records import Array


def smoothed(signals: Array, steps: float) -> Array:
    """The exponential average over the last `steps` of (B, T, features), from the first value on."""
    share, first = np.float32(1 / max(steps, 1)), signals[:, :1]
    return np.asarray(lfilter(np.array([share]), np.array([1, share - 1], np.float32), signals - first, axis=1) + first)
