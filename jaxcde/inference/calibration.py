"""Moves weights a little, so that they match the population in a quadratic of the covariates.

Both of an effect's models fall back on additive trends, so they miss the same interactions, and the
product of their errors does not vanish. Matched moments remove its leading part.
"""

import numpy as np
from jaxtyping import Float

from jaxcde.data.block import TURN
from jaxcde.data.sample import Sample

MOST_FEATURES, MOST_PAIRED = 256, 32
RIDGES = np.geomspace(1e-3, 1e3, 60)
NEGLIGIBLE = 1e-4  # A weight, over the largest.
REACH = 3.0  # Standard deviations, beyond which a feature pulls no further.
INFLATION = 0.15  # The most that this may add to the variance, as a share of it.
TILE = 2**12  # Rows.


def _features(sample: Sample, column: int) -> Float[np.ndarray, "n features"]:
    """A constant, and the other covariates, standardised. A common level has one of its own."""
    x, shares, found = sample.x, sample.probabilities, []
    for k in np.delete(np.arange(x.width), column)[:MOST_FEATURES]:
        values = x.values[:, k]
        if x.columns[k].kind == "unordered":
            common = np.flatnonzero(np.bincount(values.astype(int), shares) > 1 / MOST_PAIRED)
            found += [values == level for level in common]
        elif x.columns[k].period:
            found += [wave(values * (2 * np.pi / TURN)) for wave in (np.cos, np.sin)]
        else:
            found.append(values if x.columns[k].levels else values.clip(*x.fences[:, k]))
    features = np.array(found[:MOST_FEATURES], "float32").reshape(-1, len(sample)).T
    features -= shares @ features
    features = (features / (np.sqrt(shares @ features**2) + 1e-6)).clip(-REACH, REACH)
    return np.c_[np.ones(len(sample), "float32"), features]


def calibrated(
    sample: Sample, column: int, weights: Float[np.ndarray, "values n"]
) -> Float[np.ndarray, "values n"]:
    """Linear calibration (Deville and Särndal), with a ridge that keeps its cost to `INFLATION`."""
    features = _features(sample, column)
    first, second = np.triu_indices(features.shape[1])
    kept = (first == 0) | (second <= MOST_PAIRED)
    tiles = [slice(k, k + TILE) for k in range(0, len(sample), TILE)]

    def basis(rows: np.ndarray | slice) -> np.ndarray:
        return features[rows][:, first[kept]] * features[rows][:, second[kept]]

    target = sum(sample.probabilities[tile] @ basis(tile) for tile in tiles)
    out = weights.copy()
    for own in filter(np.any, out):
        # A row moves in proportion to its weight, so it stays near the value.
        room = abs(own) * (abs(own) > NEGLIGIBLE * abs(own).max())
        parts = np.array_split(np.flatnonzero(room), -(-np.count_nonzero(room) // TILE))
        centre = sum(room[rows] @ basis(rows) for rows in parts) / room.sum()
        gram, gap = 0.0, target - centre
        for rows in parts:
            centred = basis(rows) - centre
            gram, gap = gram + centred.T * room[rows] @ centred, gap - own[rows] @ centred
        spreads, axes = np.linalg.eigh(gram)
        costs = ((spreads / (spreads + RIDGES[:, None])) ** 2).sum(1) * (own @ own)
        ridge = RIDGES[(costs[:-1] > INFLATION).sum()]
        pull = axes @ (gap @ axes / (spreads + ridge))
        for rows in parts:
            own[rows] += room[rows] * ((basis(rows) - centre) @ pull)
    return out
