"""A histogram whose nodes resolve a model's kernels, so that a search need not visit the pairs."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxcde.data.histogram import Bins, Histogram, SortedColumn
from jaxcde.engine.lattice import BLOCK
from jaxcde.engine.programs import rounded_up
from jaxcde.sums.grid import level_count, smooth_count

DENSE = 3 * BLOCK  # Nodes. A longer axis is smoothed by a banded product.
AIM, THRIFTY, COARSEST = 3.0, 1.7, 1.25  # Bins to a kernel's width.
STRETCH = 1.35  # Bins may be so much wider than was aimed at, if that saves a new shape.
FINEST, FINEST_BANDED = 1000.0, 8.0
BAND = 5.5  # The kernel's widths that a band must span.
MOST_CELLS = 2**24
PAIRS_A_CELL = 12  # That an exact sum gets through in the time of one cell.
TABLED = "x", "y"  # The keys whose columns are the axes of the table.
NODES = {"x": 40, "y": 20, "margin": 20}  # Times the fourth root of the rows, at the least.


class Axis(NamedTuple):
    """A smooth column, in a coordinate in which its kernel has one width."""

    column: SortedColumn
    places: np.ndarray
    width: float
    resolution: Any  # The kernel's least width at each row, if y has ties.
    least: int  # Nodes. Like samples get like shapes, and so share a program.

    def size(self, fineness: float) -> int:
        count = len(self.column.starts(self.places, self.width / fineness, self.resolution))
        return rounded_up(count if count > STRETCH * self.least else self.least, 2, 16)

    def binned(self, fineness: float, size: int) -> tuple[Bins, float, float]:
        """With the widest bin's width, and the widest kernel that they serve."""
        least = self.width / max(FINEST if size <= DENSE else FINEST_BANDED, 2 * fineness)
        starts = self.column.finest(
            self.places, self.width / fineness, self.resolution, size, least
        )
        first, last = self.places[starts], self.places[np.append(starts[1:], 0) - 1]
        reach = (first[BLOCK:] - first[:-BLOCK]).min(initial=np.inf) / BAND
        reach = reach if size > DENSE else np.inf
        # Heaps crowd the nodes, and the present width must stay allowed.
        return self.column.bins(starts, size), (last - first).max(), max(reach, 2 * self.width)


def histogram(model: Any) -> Histogram | None:
    """For a padded model on the host, if one with few enough cells resolves its bandwidths."""
    sample, keys = model.sample, {k: b for k, b in model.keys().items() if k in model.params}
    axes = _axes(model, keys)
    if (affordable := _affordable(model, axes)) is None:
        return None
    fineness, sizes = affordable

    def binned(key: str, k: int, levels: int) -> tuple[Bins, float, float]:
        if levels:
            return _levels(keys[key].block.values[:, k], sample.weights, levels), -np.inf, np.inf
        bins, widest, reach = axes[key, k].binned(fineness, sizes[key, k])
        return bins, math.log(widest * COARSEST * model.fineness + 1e-30), math.log(reach)

    bins, low, high = {}, {}, {}
    for key, bandwidth in keys.items():
        found, *limits = zip(*(binned(key, k, c.levels) for k, c in enumerate(bandwidth.kernels)))
        bins[key], (low[key], high[key]) = list(found), np.array(limits)
    tabled = [each for key in TABLED for each in bins.get(key, ())]
    shape, copies = [len(each.nodes) for each in tabled], sample.copies.values
    cells = np.ravel_multi_index([each.index for each in tabled], shape)
    table = np.bincount(cells, sample.weights, math.prod(shape)).reshape(shape)
    frame = {key: model.params[key] for key in keys if key not in TABLED}
    return Histogram(bins, table, np.bincount(copies, sample.weights)[copies], (low, high), frame)


def _affordable(model: Any, axes: dict[tuple[str, int], Axis]) -> tuple[float, Any] | None:
    """The bins to a kernel's width, fewer than are aimed at if need be, and each axis's nodes."""
    budget = min(MOST_CELLS, len(model.sample) ** 2 // PAIRS_A_CELL)
    for fineness, most in ((AIM * model.fineness, budget // 8), (THRIFTY * model.fineness, budget)):
        sizes = {name: axis.size(fineness) for name, axis in axes.items()}
        cells = math.prod(size for (key, _), size in sizes.items() if key in TABLED)
        kernels = max(min(size, DENSE) * size for size in sizes.values())
        if max(cells * level_count(model.columns()), kernels) <= max(most, DENSE**2):
            return fineness, sizes
    return None


def _axes(model: Any, keys: Any) -> dict[tuple[str, int], Axis]:
    sample, axes = model.sample, {}
    smooth, levels = smooth_count(model.columns()), level_count(model.columns())

    @functools.cache
    def ordered(of_y: bool, k: int) -> SortedColumn:
        values = (sample.y if of_y else sample.x).values[:, k]
        return SortedColumn(values, sample.weights, sample.live)

    for key, bandwidth in keys.items():
        least = min(NODES[key] * len(sample) ** 0.25, DENSE)
        if key in TABLED:
            least = {1: least, 2: least / levels**0.5}.get(smooth, 1)
        for k in (k for k, kernel in enumerate(bandwidth.kernels) if not kernel.levels):
            column, resolution = ordered(bandwidth.block is sample.y, k), None
            if (ties := bandwidth.block.ties.resolution) is not None and ties[:, k].any():
                resolution = np.exp(bandwidth.row_floors(column.order)[:, k])
            places, width = model.places(key, k, column), math.exp(model.params[key][k])
            axes[key, k] = Axis(column, places, width, resolution, int(least))
    return axes


def _levels(codes: np.ndarray, weights: np.ndarray, count: int) -> Bins:
    index = codes.astype("int32")
    totals = np.bincount(index, weights, count)
    return Bins(index, np.arange(count) * 1.0, np.zeros(count), totals, np.zeros(count, "int32"))
