"""What a follower may reply to a new x, going by the replies that it was seen to give.

An average of replies from both sides of a jump is one that the follower never gives. So each neighbouring shot i makes
a forecast of its own, and has a chance of being right:

    z = z_i + slope_i (x - x_i)        chance ~ 1 / |x - x_i|

Between two shots on a line, that is the chance for a jump which is equally likely anywhere. Shot i is a neighbour
unless another lies in the sphere whose diameter joins x and x_i (the Gabriel graph). Off their line, a shot that is so
hidden keeps part of its chance, since a jump may pass at a slant. x includes the context.
"""

import numpy as np

from controlbo.space.coordinates import squared_distances
from experiments_db.vocabulary.records import Array

NEAREST = 32  # shots that may be neighbours
FORECASTS = 9  # the likeliest ones are kept
BLUR = 0.005  # in ranges. No shot is nearer than this, or hidden within it, which keeps a margin from a jump
SLOPE_FROM = 12  # shots nearest to one, and two more for each feature
SLOPE_REACH = 0.05  # in ranges: shots nearer than this weigh alike in a slope, as their noise would swamp it
SCATTER = 0.02  # in ranges: a reply that a slope misses by much more is from another basin
REWEIGHINGS = 6


def forecasts(x: Array, seen: Array, replies: Array, ordered: Array) -> tuple[Array, Array, Array]:
    """For features x (m, f), from shots at `seen` (n, f) with `replies` (n, z), of which some columns are `ordered`.

    Gives replies (m, k, z), their chances (m, k), and how far each x is from the nearest shot.
    """
    squares = squared_distances(x, seen)
    nearest = np.argsort(squares, axis=1, kind="stable")[:, :NEAREST]
    offsets = seen[nearest] - x[:, None]
    products, distance = offsets @ offsets.transpose(0, 2, 1), np.linalg.norm(offsets, axis=2)
    # With a and b the offsets of shots j and i, j hides i if a . (a - b) <= 0, and the two differ.
    between = np.linalg.norm(offsets[:, :, None] - offsets[:, None], axis=3)
    same = between == 0
    hides = (distance[:, :, None] ** 2 <= products) & ~same
    visible = np.where(distance > BLUR, np.where(hides, _visibility(distance, between), 1).min(axis=1), 1)
    weight = visible / np.maximum(distance, BLUR) / same.sum(axis=1)  # repeats share the weight of their setting
    each, kept = np.arange(len(x))[:, None], np.argsort(-weight, axis=1, kind="stable")[:, :FORECASTS]
    shots, weight = nearest[each, kept], weight[each, kept]
    used, back = np.unique(shots, return_inverse=True)
    slopes = _slopes(seen, replies * ordered, used)[back.reshape(shots.shape)]
    moved = np.einsum("mkf,mkfz->mkz", -offsets[each, kept], slopes)
    return replies[shots] + moved, weight / weight.sum(axis=1, keepdims=True), distance[:, 0]


def _visibility(distance: Array, between: Array) -> Array:
    """(m, j, i): the share of its chance that shot i keeps behind shot j.

    With a = |x - x_j|, b = |x - x_i| and s = |x_i - x_j|, a random plane between the two shots has x on the side of i
    with the odds (a + s - b) / (b + s - a), by Crofton's formula. A shot in full view has the odds a / b.
    """
    a = distance[:, :, None]
    b = distance[:, None, :]
    share = (a + between - b) * b / np.maximum((b + between - a) * a, 1e-300)
    return np.where(a > 1e-9, share.clip(0, 1), 0)


def _slopes(seen: Array, replies: Array, shots: Array) -> Array:
    """(shots, f, z): how the reply moves with x within each one's own basin, by reweighted ridge regression."""
    around = np.argsort(squared_distances(seen[shots], seen), axis=1)[:, : SLOPE_FROM + 2 * seen.shape[1]]
    dx, dz = seen[around] - seen[shots, None], replies[around] - replies[shots, None]
    squares = (dx**2).sum(axis=2, keepdims=True) + SLOPE_REACH**2
    slopes, ridge = np.zeros((len(shots), seen.shape[1], replies.shape[1])), SCATTER**2 * np.eye(seen.shape[1])
    # The tolerance starts wide enough for a steep slope, and narrows until a jump no longer fits.
    for tolerance in np.geomspace(1, 0.02, REWEIGHINGS):
        misses = ((dz - dx @ slopes) ** 2).sum(axis=2, keepdims=True) / (SCATTER**2 + tolerance * squares)
        weighted = (dx * SLOPE_REACH**2 / squares / (1 + misses) ** 2).transpose(0, 2, 1)
        slopes = np.linalg.solve(weighted @ dx + ridge / 4, weighted @ dz)
    return slopes
