"""Rows rounded to a few hundred nodes in each column, and counted in the cells between them."""

from typing import Any

import numpy as np

from jaxcde.engine.pytree import Pytree

KNOTS = 256
REFINE = 2**0.25  # The ratio of two widths that are tried.


class Bins(Pytree):
    """Of one column. Nodes that are left over have no weight."""

    index: Any  # Each row's node.
    nodes: Any  # The mean of the rows at each.
    variances: Any
    weights: Any
    rows: Any  # One of them, which speaks for their ties.


class Histogram(Pytree):
    bins: dict[str, list[Bins]]  # By the key of their bandwidths.
    table: Any  # The weight in each cell, with an axis for each column of x and then of y.
    own: Any  # The weight that is left out with each row.
    limits: tuple[Any, Any]  # The parameters between which the nodes resolve the kernels.
    frame: dict[str, Any]  # Those that placed the nodes, which suit them only nearby.


class SortedColumn:
    """The live rows in order. Bins are of equal width in `places`, which rise with the values."""

    def __init__(self, values: np.ndarray, weights: np.ndarray, live: np.ndarray) -> None:
        self.size, order = len(values), np.argsort(values)
        self.order = order[live[order]]
        self.values, self.weights = values[self.order], weights[self.order]

    def smooth_shares(self, sd: float, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some values, and roughly the cdf at each of normal kernels, mirrored at the bounds."""
        ranks = np.sin(np.linspace(0, np.pi / 2, KNOTS)) ** 2 * (len(self.values) - 1)
        ranks = np.unique(ranks.round().astype(int))
        masses = np.add.reduceat(self.weights, np.append(0, (ranks[1:] + ranks[:-1] + 1) // 2))
        knots, (low, high) = self.values[ranks].astype(float), bounds

        def below(points: np.ndarray) -> np.ndarray:
            z = np.clip((points[:, None] - knots) / sd, -8, 8)
            return np.average(1 + np.tanh(z * (0.798 + 0.0357 * z * z)), 1, masses) / 2

        return knots, below(knots) - below(2 * low - knots) + 1 - below(2 * high - knots)

    def starts(self, places: np.ndarray, width: float, resolution: Any) -> np.ndarray:
        """Of the bins. A tie whose `resolution` exceeds the width has one of its own."""
        cells = np.floor(places * (1 / width))
        fresh = cells[1:] != cells[:-1]
        if resolution is not None:
            coarse = np.where(resolution > width, resolution, 0)
            fresh |= coarse[1:] != coarse[:-1]
        return np.append(0, np.flatnonzero(fresh) + 1)

    def finest(
        self, places: np.ndarray, width: float, resolution: Any, size: int, least: float
    ) -> np.ndarray:
        """The `starts` of the narrowest bins that fit `size` nodes, down to the `least` width."""
        if len(best := self.starts(places, least, resolution)) <= size:
            return best
        while len(best := self.starts(places, width, resolution)) > size:
            width *= REFINE
        while width > least and len(best) * REFINE < size:
            width = max(width * len(best) * REFINE**0.5 / size, least)
            if len(finer := self.starts(places, width, resolution)) > size:
                break
            best = finer
        return best

    def bins(self, starts: np.ndarray, size: int) -> Bins:
        index, counts = np.zeros(self.size, "int32"), np.diff(starts, append=len(self.order))
        index[self.order] = np.repeat(np.arange(len(starts), dtype="int32"), counts)
        weights = np.add.reduceat(self.weights, starts, dtype=float)
        nodes = np.add.reduceat(self.weights.astype(float) * self.values, starts) / weights
        steps = self.values - np.repeat(nodes, counts)
        variances = np.add.reduceat(self.weights * steps * steps, starts) / weights
        spare = (0, size - len(starts))
        nodes, rows = (np.pad(each, spare, "edge") for each in (nodes, self.order[starts]))
        return Bins(index, nodes, np.pad(variances, spare), np.pad(weights, spare), rows)
