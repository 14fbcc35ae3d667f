"""Rows spread onto evenly spaced nodes by Lagrange's weights, and values read back from them.

Places are in units of the width of a normal bump, which the nodes resolve to `ERROR`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import Polynomial

from jaxcde.engine.tiles import split

MAX_AXES = 3  # Smooth ones.
FEWEST_ROWS = 2**14  # With no more, exact sums are as fast.
FINE = 4  # Cells in a unit.
OFFSETS = range(-2, 4)  # The nodes that serve a cell.
CELLS = 2**14  # Around 0. Rows further out are off every lattice.
# For each axis, spreading and reading a bump k together err by at most ERROR * √k: twice the
# largest Lagrange remainder, 3.52/6!, times the largest |He₆(z)| √k(z), 19.
ERROR = 2 * 3.52 / 720 * 19 / FINE**6
BLOCK = 32 * FINE  # Nodes further apart than this need not meet.
RUN = 2**16  # Rows that are added up in one go. A longer run of equal rows drifts in float32.
CROWDED, DEGREE = 2, 4  # The rows to a node from which a plane is spread by moments, and theirs.
UNCHECKED: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Stencil(NamedTuple):
    """Where points lie along one axis of a lattice."""

    start: Any  # The first of the nodes that serve each.
    share: Any  # How far into its cell each lies. None if it sits on that one node.
    on: Any

    def weights(self) -> list[Any]:
        if self.share is None:
            return [1.0]
        steps = {k: self.share - k for k in OFFSETS}
        return [
            math.prod(steps[j] for j in OFFSETS if j != k)
            * (1 / math.prod(k - j for j in OFFSETS if j != k))
            for k in OFFSETS
        ]

    def nearest(self) -> Array:
        return self.start if self.share is None else self.start - OFFSETS[0] + (self.share > 0.5)


def cells_of(places: Array, count: int = CELLS) -> tuple[Array, Array]:
    """Each place's cell, of `count` around 0, and its share of the way through it."""
    floor = jnp.floor(lax.stop_gradient(places) * FINE)
    return jnp.clip(floor + count // 2, 0, count - 1).astype(jnp.int32), places * FINE - floor


class Nodes:
    """The `size` nodes that serve the most weight. Gaps and outliers cost none."""

    def __init__(self, places: Array, weights: Array, size: int) -> None:
        self.mass = jnp.bincount(cells_of(places)[0], abs(lax.stop_gradient(weights)), length=CELLS)
        needed, spare = (
            lax.reduce_window(self.mass, 0.0, lax.max, (2 * reach + 1,), (1,), "SAME")
            for reach in (OFFSETS[-1], 8 * FINE)
        )
        chosen = jnp.sort(lax.top_k(needed + 1e-20 * spare, size)[1])
        self.nodes = (chosen - CELLS // 2) / FINE
        # How many nodes come before each cell's first, so also where that one is among them.
        before = jnp.cumsum(jnp.zeros(CELLS + len(OFFSETS), int).at[chosen + 1 - OFFSETS[0]].set(1))
        self.on = before[len(OFFSETS) :] - before[:CELLS] == len(OFFSETS)
        self.starts = jnp.where(self.on, before[:CELLS], -1)

    def stencil(self, places: Array) -> Stencil:
        cell, share = cells_of(places)
        start = self.starts[cell]
        return Stencil(jnp.maximum(start, 0), share, start >= 0)

    def missed(self, cells: Array, on: Array) -> tuple[Array, Array]:
        """The weight of the rows that a read at each cell lacks, and on each side their nearest.

        On the lattice those are the rows off it, and off the lattice they are all.
        """
        index, masses = jnp.arange(CELLS), jnp.stack([self.mass, self.mass * ~self.on])
        left = lax.cummax(jnp.where(masses > 0, index + 1, -CELLS), 1)
        right = lax.cummin(jnp.where(masses > 0, index, 2 * CELLS), 1, reverse=True)
        nearest = jnp.stack([left, right])[:, 1 * on, cells]
        return masses.sum(1)[1 * on], (nearest - CELLS // 2) / FINE


def off_lattice(off: Array, room: int) -> tuple[Array, Array, Array]:
    """`room` positions of rows that are `off` a lattice, which are real, and whether all fit."""
    return jnp.nonzero(off, size=room)[0], jnp.arange(room) < off.sum(), off.sum() <= room


def spread(stencils: Sequence[Stencil], weights: Array, shape: tuple[int, ...]) -> Array:
    """Weights on the nodes that stand in for the rows' under any smooth function."""
    weights, size = (
        jnp.where(jnp.stack([each.on for each in stencils]).all(0), weights, 0),
        math.prod(shape),
    )
    corner, strides = _corners(stencils, shape)
    smooth = [(s.share - 0.5, k) for s, k in zip(stencils, strides) if s.share is not None]
    if len(smooth) == 2 and len(weights) > CROWDED * size:
        return _by_moments(corner, weights, smooth, size).reshape(shape)

    def add(stencils: Sequence[Stencil], block: Array) -> Array:
        for stencil in stencils:
            block = block[..., None, :] * jnp.stack(
                [jnp.where(stencil.on, w, 0) for w in stencil.weights()]
            )
        axes, corners = tuple(range(len(shape))), jnp.stack([each.start for each in stencils], 1)
        layout = lax.ScatterDimensionNumbers(axes, (), axes)
        return lax.scatter_add(jnp.zeros(shape), corners, block, layout, mode="promise_in_bounds")

    return _in_runs(add, (list(stencils), weights), max(RUN, size // 256))


def _in_runs(add: Callable[..., Any], rows: Any, run: int) -> Any:
    """The total of `add` for each run of rows."""

    def step(total: Any, rows: Any) -> tuple[Any, None]:
        # Without the barrier, XLA would add each row to the total after all.
        fresh = lax.optimization_barrier(jax.checkpoint(add)(*rows))
        return jax.tree.map(jnp.add, total, fresh), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(add, *rows))
    return lax.scan(step, zeros, split(rows, run, "constant"))[0]


def _by_moments(corner: Array, weights: Array, smooth: list[tuple[Array, int]], size: int) -> Array:
    """The same from 15 moments of each cell's rows, in place of 36 nodes for each row.

    Lagrange's weights are polynomials in the steps from the cell's centre. Terms beyond `DEGREE`
    are largest at its corners, where the interpolation itself is exact, and stay within `ERROR`.
    """
    (s, first), (t, second) = smooth
    series = np.array([w.coef for w in Stencil(None, Polynomial([0.5, 1]), None).weights()])
    powers = [(a, b) for a in range(DEGREE + 1) for b in range(DEGREE + 1 - a)]

    def add_run(planes: Any, rows: Any) -> tuple[Any, None]:
        corner, weights, s, t = rows

        def added(k: tuple[int, int], plane: Array) -> Array:
            return plane.at[corner].add(weights * s ** k[0] * t ** k[1], **UNCHECKED)

        # A higher moment counts for less, and so may drift over more runs.
        fresh = {k: added(k, jnp.zeros(size)) for k in powers if sum(k) < 2}
        fresh = lax.optimization_barrier(fresh)
        return {k: p + fresh[k] if k in fresh else added(k, p) for k, p in planes.items()}, None

    def moments(*rows: Array) -> Any:
        zeros = dict.fromkeys(powers, jnp.zeros(size))
        return lax.scan(add_run, zeros, split(rows, RUN, "constant"))[0]

    def to_nodes(planes: list[Array], stride: int) -> Any:
        lines = (sum(float(c) * plane for c, plane in zip(row, planes)) for row in series)
        return sum(jnp.pad(line, (k * stride, 0))[:size] for k, line in enumerate(lines))

    planes = _in_runs(moments, (corner, weights, s, t), 16 * RUN)
    halves = [to_nodes([planes[k] for k in powers if k[0] == a], second) for a in range(DEGREE + 1)]
    return to_nodes(lax.optimization_barrier(halves), first)


def _corners(stencils: Sequence[Stencil], shape: tuple[int, ...]) -> tuple[Any, list[int]]:
    """Each point's first node in the flattened grid, and the step along each axis."""
    strides = [math.prod(shape[k + 1 :]) for k in range(len(shape))]
    return sum(stencil.start * stride for stencil, stride in zip(stencils, strides)), strides


def gather(stencils: Sequence[Stencil], grid: Array) -> Array:
    """The smooth function with these values on the nodes, at each point. Off the lattice, 0."""
    flat, (corner, strides) = grid.ravel(), _corners(stencils, grid.shape)
    lines = [
        [(k * stride, weight) for k, weight in enumerate(stencil.weights())]
        for stencil, stride in zip(stencils, strides)
    ]

    # Written out, the reads fuse into one loop. XLA's gather of whole blocks is 10 times slower.
    def read(corner: Any, lines: list[Any]) -> Any:
        if not lines:
            return flat.at[corner].get(**UNCHECKED)
        if math.prod(map(len, lines)) <= len(OFFSETS) ** 2:
            return sum(weight * read(corner + shift, lines[1:]) for shift, weight in lines[0])
        shifts, weights = (jnp.stack(part) for part in zip(*lines[0]))
        part = jax.checkpoint(lambda shift, weight: weight * read(corner + shift, lines[1:]))
        start = jnp.zeros(corner.shape)
        return lax.scan(lambda total, s: (total + part(*s), None), start, (shifts, weights))[0]

    return jnp.where(math.prod(stencil.on for stencil in stencils), read(corner, lines), 0)


def windows(array: Array) -> Array:
    """For each block of nodes along the first axis, it and its two neighbours: a banded product."""
    if len(array) <= 3 * BLOCK:
        return array[None]
    blocks = array.reshape(-1, BLOCK, *array.shape[1:])
    blocks = jnp.pad(blocks, [(1, 1)] + [(0, 0)] * array.ndim)
    return jnp.concatenate([blocks[:-2], blocks[1:-1], blocks[2:]], 1)
