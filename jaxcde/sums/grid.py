"""Sums of product kernels on a lattice, each with a bound on its error."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcde.engine.lattice import (
    BLOCK,
    CELLS,
    ERROR,
    FINE,
    OFFSETS,
    Nodes,
    Stencil,
    cells_of,
    gather,
    spread,
    windows,
)
from jaxcde.engine.linear import dot
from jaxcde.engine.programs import padded_size
from jaxcde.kernels import ColumnKernel
from jaxcde.kernels.product import ProductKernel

MAX_LEVELS = 256  # Of all the categories together.
TOLERANCE = 7e-4  # The largest relative error with which a sum is taken from the lattice.
MAX_HEAPS = 512


def smooth_count(kernels: Sequence[ColumnKernel]) -> int:
    return sum(not kernel.levels for kernel in kernels)


def level_count(kernels: Sequence[ColumnKernel]) -> int:
    return math.prod(kernel.levels or 1 for kernel in kernels)


def nodes_for(kernels: Sequence[ColumnKernel], n: int, stretch: float = 1.0) -> int:
    """Along each smooth axis. Tuned bandwidths shrink with n, and the nodes keep pace."""
    smooth = max(smooth_count(kernels), 1)
    levels = level_count(kernels)
    nodes = {1: 128, 2: 16, 3: 6}[smooth] * padded_size(n) ** 0.3
    most = min((2**25 / levels) ** (1 / smooth), 4096 if smooth > 1 else 2**17 / levels, 8192)
    nodes = stretch * min(nodes, most)
    step = BLOCK if nodes > 3 * BLOCK else 32
    return step * max(round(nodes / step), 1)


def layouts(kernels: Sequence[ColumnKernel], n: int) -> list[list[int]]:
    """The nodes on each axis, for each lattice that might serve.

    Three axes cannot all be long, so one that is smoothed widely may give its nodes to the others.
    """
    smooth = [k for k, kernel in enumerate(kernels) if not kernel.levels]
    even, thin, long = (nodes_for(kernels, n, stretch) for stretch in (1, 1 / 4, 2))
    uneven = [[thin if k == j else long for k in range(len(kernels))] for j in smooth]
    return [[even] * len(kernels), *uneven * (len(smooth) == 3)]


def best_layout(kernels: Sequence[ColumnKernel], params: Array, options: list[list[int]]) -> Array:
    """The one whose most cramped axis spans the most of its data."""
    smooth = np.flatnonzero([not kernel.levels for kernel in kernels])
    widths = jnp.exp(params) / jnp.array([kernel.unit for kernel in kernels])
    # Rows off the lattice spoil the sums for about five widths inside each of its ends.
    return (widths * (np.array(options) - 10 * FINE).clip(1))[:, smooth].min(1).argmax()


class GridAxis:
    """One column's rows on a lattice, with the kernel between its nodes."""

    def __init__(self, column: ProductKernel, weights: Array, size: int) -> None:
        (self.kernel,), (self.param,), data = column.kernels, column.params, column.data[:, 0]
        kernel, self.h = self.kernel, self.kernel.bandwidth(self.param)
        self.frame = lax.stop_gradient(self.h)  # The nodes stand still under differentiation.
        if kernel.levels:
            self.nodes, self.rows = jnp.arange(kernel.levels) * 1.0, self.stencil(data)
            return
        places = kernel.row_place(data, self.frame)
        self.chosen = Nodes(places, weights, size)
        self.nodes, self.rows = self.chosen.nodes, self.chosen.stencil(places)

    def stencil(self, points: Array) -> Stencil:
        if self.kernel.levels:
            return Stencil(points.astype(int), None, jnp.ones(points.shape, bool))
        return self.chosen.stencil(self.kernel.place(points, self.frame))

    def between(self, places: Array, nodes: Array, h: Array) -> Array:
        return self.kernel.between(places, nodes, self.frame, h).value()

    def smooth(self, grid: Array, root: bool = False) -> Array:
        """The kernel's sums along the first axis, or with `root` those of its square root."""
        nodes, lines = (a[None] if self.kernel.levels else windows(a) for a in (self.nodes, grid))
        matrix = self.between(self.nodes.reshape(len(nodes), -1, 1), nodes[:, None], self.h)
        return dot(self._cut(matrix, root), lines).reshape(grid.shape)

    def leak(self, points: Array) -> Any:
        """A bound on what the rows off the lattice would add at each point."""
        if self.kernel.levels:
            return 0.0
        return self._leaks()[cells_of(self.kernel.place(points, self.frame))[0]]

    def _leaks(self) -> Array:
        middles, held = (jnp.arange(CELLS) + (0.5 - CELLS // 2)) / FINE, self.chosen.mass > 0
        # The banded product also lacks the rows that are far away.
        far = middles + jnp.array([[-1], [1]]) * ((BLOCK - len(OFFSETS)) / FINE)
        low, high = middles[held.argmax()], middles[-1 - held[::-1].argmax()]
        cut = jnp.where((low <= far) & (far <= high), self.between(middles, far, self.frame), 0)
        leaks = self._missed(middles, self.chosen.on, self.frame)
        leaks += self.chosen.mass.sum() * cut.sum(0)
        leaks = jnp.where(self.kernel.resolved(self.frame), leaks, jnp.inf)
        return lax.reduce_window(leaks, 0.0, lax.max, (3,), (1,), "SAME")  # Over the whole cell.

    def _missed(self, places: Array, on: Array, h: Array) -> Array:
        weight, (left, right) = self.chosen.missed(cells_of(places)[0], on)
        ends = jnp.minimum(left, places), jnp.maximum(right, places)
        return weight * sum(self.between(places, end, h) for end in ends)

    def _cut(self, matrix: Array, root: bool) -> Array:
        matrix = jnp.sqrt(matrix) if root and not self.kernel.levels else matrix
        return jnp.where(matrix > 1e-15, matrix, 0)  # Products of less would be subnormal.


class Reading(GridAxis):
    """An axis, and points at which to read its sums.

    A point whose floor reaches the bandwidth lies on a heap of ties, which gets a node of its own.
    """

    def __init__(
        self, column: ProductKernel, weights: Array, size: int, points: Array, floors: Array | None
    ) -> None:
        super().__init__(column, weights, size)
        self.points = self.stencil(points)
        self.heaps: Array | None = None
        if floors is None or self.kernel.levels:
            self.error = self.leak(points)
        else:
            self._add_heaps(self.kernel.place(points, self.frame), floors)

    def _add_heaps(self, places: Array, floors: Array) -> None:
        (start, share, on), size, index = self.points, len(self.nodes), jnp.arange(len(places))
        assert share is not None
        wide, spot = floors >= self.param, start // FINE
        # The widest tie within a bandwidth speaks for that stretch.
        keys = jnp.where(wide & on, lax.stop_gradient(floors), -jnp.inf)
        widest = jnp.full(size // FINE, -jnp.inf).at[spot].max(keys)
        speakers = jnp.where(wide & on & (keys == widest[spot]), index, -1)
        speakers = jnp.full(size // FINE, -1).at[spot].max(speakers)
        count, ranks = min(size // (2 * FINE), MAX_HEAPS), jnp.cumsum(speakers >= 0) - 1
        speakers = speakers[jnp.nonzero(speakers >= 0, size=count)[0]]
        at, h = places[speakers], self.kernel.bandwidth(jnp.maximum(floors[speakers], self.param))
        heap = jnp.clip(ranks[spot], 0, count - 1)
        served = wide & (abs(at[heap] - places) < 2e-4) & (floors[speakers][heap] == floors)
        self.heaps = self.between(at[:, None], self.nodes, h[:, None])
        self.points = Stencil(
            jnp.where(served, size + heap + OFFSETS[0], start), jnp.where(served, 0, share), on
        )
        leaks = self._missed(*lax.stop_gradient((at, jnp.ones(count, bool), h))) * (speakers >= 0)
        leaks = self._leaks().at[cells_of(at)[0]].max(leaks)[cells_of(places)[0]]
        self.error = jnp.where(wide & ~(served & on), jnp.inf, leaks)

    def smooth(self, grid: Array, root: bool = False) -> Array:
        out = super().smooth(grid, root)
        if self.heaps is None:
            return out
        padding = jnp.zeros((OFFSETS[-1], grid.shape[1]))
        return jnp.concatenate([out, dot(self._cut(self.heaps, root), grid), padding])


def binned(axes: Sequence[GridAxis], weights: Array) -> Array:
    return spread([t.rows for t in axes], weights, tuple(len(t.nodes) for t in axes))


def smoothed(axes: Sequence[GridAxis], grid: Array, root: bool = False) -> Array:
    """Smooth the leading axes of a grid, one for each axis."""
    for k, axis in enumerate(axes):
        lines = jnp.moveaxis(grid, k, 0)
        sums = axis.smooth(lines.reshape(len(lines), -1), root)
        grid = jnp.moveaxis(sums.reshape(-1, *lines.shape[1:]), 0, k)
    return grid


def error_bound(axes: Sequence[GridAxis], grid: Array, smooth: int) -> Array:
    """On the nodes, for interpolation along so many smooth axes."""
    return ERROR * smooth * abs(lax.stop_gradient(smoothed(axes, grid, root=True)))


def lattice_sums(readings: Sequence[Reading], weights: Array) -> tuple[Array, Array]:
    """Σ weights * Π kernels at each point, and a bound on its error."""
    grid, points = binned(readings, weights), [reading.points for reading in readings]
    bound = error_bound(readings, grid, smooth_count([r.kernel for r in readings]))
    error = bound[tuple(p.nearest() for p in points)] * math.prod(p.on for p in points)
    error += sum(reading.error for reading in readings)
    error = jnp.where((weights < 0).any(), jnp.inf, lax.stop_gradient(error))
    return gather(points, smoothed(readings, grid)), error
