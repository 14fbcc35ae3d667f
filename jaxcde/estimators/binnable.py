"""A smoother whose search may see the rows through a histogram."""

import dataclasses
from typing import ClassVar, Self

import jax
import numpy as np

from jaxcde.data.histogram import SortedColumn
from jaxcde.engine.arrays import namespace, to_device, to_host
from jaxcde.engine.devices import home
from jaxcde.engine.lattice import MAX_AXES
from jaxcde.estimators.binning import histogram
from jaxcde.estimators.smoother import Smoother
from jaxcde.kernels import ColumnKernel
from jaxcde.kernels.product import NARROW, ProductKernel
from jaxcde.model import SearchSpace, padded
from jaxcde.sums import grid
from jaxcde.sums.histogram import Smoothing

FEWEST_BINNED = 512  # Rows. With no more, exact sums are as fast.


class Binnable(Smoother):
    fineness: ClassVar[float] = 1.0  # How much finer than usual its bins must be.

    @property
    def binnable(self) -> bool:
        """Whether its `left_out` can read a histogram."""
        return True

    def columns(self) -> list[ColumnKernel]:
        return [
            kernel for key, b in self.keys().items() if key in ("x", "y") for kernel in b.kernels
        ]

    def grid_obstacle(self) -> str | None:
        """Why no grid of nodes can stand in for its rows, if none can."""
        columns = self.columns()
        if not 0 < grid.smooth_count(columns) <= MAX_AXES:
            return f"it takes from 1 to {MAX_AXES} continuous columns in all"
        if grid.level_count(columns) > grid.MAX_LEVELS:
            return f"it takes up to {grid.MAX_LEVELS} combinations of levels"
        if len(columns) > NARROW or not all(kernel.gridded for kernel in columns):
            return "it takes Gaussian and beta kernels, and no periodic column"
        if self.sample.groups is not None or self.sample.sides or self.clips:
            return "it takes no groups, lags, censoring or clipping"
        return None

    def binned(self) -> Self | None:
        few = len(self.sample) <= FEWEST_BINNED or self.sample.histogram is not None
        if few or not self.binnable or self.settings.engine != "auto" or self.grid_obstacle():
            return None
        model = padded(self)
        if (found := histogram(to_host(model))) is None:
            return None
        return model.replace(sample=model.sample.replace(histogram=to_device(found, home(self))))

    def places(self, key: str, k: int, column: SortedColumn) -> np.ndarray:
        """A column's values in a coordinate in which its kernel has one width."""
        return self.keys()[key].kernels[k].even(column.values)

    def on_nodes(self, key: str, k: int) -> ProductKernel:
        """One column's kernel around the nodes of the histogram."""
        nodes = self.sample.histogram.bins[key][k].nodes
        return dataclasses.replace(self.kernel(key).column(k), data=nodes[:, None])

    def smoothings(self, key: str) -> list[Smoothing]:
        bandwidth, out = self.keys()[key], []
        for k, bins in enumerate(self.sample.histogram.bins[key]):
            of_y = bandwidth.block is self.sample.y
            floors = bandwidth.row_floors(bins.rows)[:, k, None] if of_y else None
            out.append(Smoothing.of(self.on_nodes(key, k), bins, floors))
        return out

    def search_space(self) -> SearchSpace:
        space, xp = super().search_space(), namespace(self)
        if self.sample.histogram is None:
            return space
        least, most = self.sample.histogram.limits
        low, floor = (jax.tree.map(xp.maximum, tree, least) for tree in (space.low, space.floor))
        high = jax.tree.map(xp.minimum, space.high, most)
        return space._replace(low=low, high=high, floor=floor, batched=False, cheap=True)
