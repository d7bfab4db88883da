"""Base 85 as `base64.b85encode(..., pad=True)` writes it. That loops in Python, which takes too long for traces."""

import base64

import numpy as np

# None of the digits needs an escape in JSON.
_DIGITS = bytes(base64.b85encode(value.to_bytes(4))[-1] for value in range(85))
_TO_DIGITS = bytes.maketrans(bytes(range(85)), _DIGITS)
_TO_VALUES = bytes.maketrans(_DIGITS, bytes(range(85)))


def encode(data: bytes) -> str:
    """Gives five digits for every four bytes, after padding them with zeros."""
    words = np.frombuffer(data + bytes(-len(data) % 4), ">u4").astype(np.uint32)
    values = np.empty((len(words), 5), np.uint8)
    for place in reversed(range(5)):
        higher = words // 85
        values[:, place] = words - 85 * higher
        words = higher
    return values.tobytes().translate(_TO_DIGITS).decode("ascii")


def decode(text: str) -> bytes:
    """Gives the bytes with their padding. Not every damage raises a ValueError, so check them against a hash."""
    values = np.frombuffer(text.encode("ascii").translate(_TO_VALUES), np.uint8).reshape(-1, 5)
    words = np.zeros(len(values), np.uint32)
    for place in range(5):
        words = 85 * words + values[:, place]
    return words.astype(">u4").tobytes()
