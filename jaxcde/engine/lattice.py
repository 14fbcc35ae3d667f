"""Rows spread onto evenly spaced nodes by Lagrange's weights, and values read back from them.

Places are in units of the width of a normal bump, which the nodes resolve to `ERROR`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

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
    size, layout = math.prod(shape), lax.ScatterDimensionNumbers((1,), (), (0,))

    @jax.checkpoint
    def of_run(stencils: Sequence[Stencil], weights: Array) -> Array:
        corner, strides = flat_index([s.start for s in stencils], shape)
        *others, last = ([jnp.where(s.on, w, 0) for w in s.weights()] for s in stencils)
        lines, table = [(0, weights)], jnp.zeros(size)
        for own, stride in zip(others, strides):
            lines = [(at + k * stride, a * b) for at, a in lines for k, b in enumerate(own)]
        # XLA adds a short line of nodes at once, and a block of them one by one.
        for shift, factor in lines:
            index, line = (corner + shift)[:, None], jnp.stack(last, 1) * factor[:, None]
            table = lax.scatter_add(table, index, line, layout, mode="promise_in_bounds")
        return table

    def add(total: Array, run: Any) -> tuple[Array, None]:
        # Without the barrier, XLA would add each row to the total after all.
        return total + lax.optimization_barrier(of_run(*run)), None

    runs = split((list(stencils), weights), max(RUN, size // 256), "constant")
    return lax.scan(add, jnp.zeros(size), runs)[0].reshape(shape)


def flat_index(indices: Sequence[Any], shape: tuple[int, ...]) -> tuple[Any, list[int]]:
    """The place of these indices in the flattened grid, and the step along each axis."""
    strides = [math.prod(shape[k + 1 :]) for k in range(len(shape))]
    return sum(index * stride for index, stride in zip(indices, strides)), strides


def read(values: Array, index: Any) -> Array:
    return values.at[index].get(**UNCHECKED)


def gather(stencils: Sequence[Stencil], grid: Array) -> Array:
    """The smooth function with these values on the nodes, at each point. Off the lattice, 0."""
    flat, (corner, strides) = grid.ravel(), flat_index([s.start for s in stencils], grid.shape)
    lines = [
        [(k * stride, weight) for k, weight in enumerate(stencil.weights())]
        for stencil, stride in zip(stencils, strides)
    ]

    # Written out, the reads fuse into one loop. XLA's gather of whole blocks is 10 times slower.
    def summed(corner: Any, lines: list[Any]) -> Any:
        if not lines:
            return read(flat, corner)
        if math.prod(map(len, lines)) <= len(OFFSETS) ** 2:
            return sum(weight * summed(corner + shift, lines[1:]) for shift, weight in lines[0])
        shifts, weights = (jnp.stack(part) for part in zip(*lines[0]))
        part = jax.checkpoint(lambda shift, weight: weight * summed(corner + shift, lines[1:]))
        start = jnp.zeros(corner.shape)
        return lax.scan(lambda total, s: (total + part(*s), None), start, (shifts, weights))[0]

    return jnp.where(math.prod(stencil.on for stencil in stencils), summed(corner, lines), 0)


def windows(array: Array) -> Array:
    """For each block of nodes along the first axis, it and its two neighbours: a banded product."""
    if len(array) <= 3 * BLOCK:
        return array[None]
    blocks = array.reshape(-1, BLOCK, *array.shape[1:])
    blocks = jnp.pad(blocks, [(1, 1)] + [(0, 0)] * array.ndim)
    return jnp.concatenate([blocks[:-2], blocks[1:-1], blocks[2:]], 1)
