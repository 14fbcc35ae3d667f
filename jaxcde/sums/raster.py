"""A Gaussian density wherever some lines along each axis cross, as on the grid of a plot.

Rows are spread by cubic B-splines, which keep their mean and add a known variance. A kernel that is
so much narrower then gives each row's own, to 1e-5 He₄(z) of it along each axis.
"""

import math
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.engine.lattice import CELLS, FINE, UNCHECKED, Stencil, cells_of, read, spread
from jaxcde.engine.programs import padded_size, program, rounded_up

REACH = 6  # In bandwidths, as all places here are. Rows further from every line are dropped.
FARTHEST = 2**17  # Of a line from 0. There float32 holds a place to a hundredth.
VARIANCE = 1 - 1 / (3 * FINE**2)
OFFSETS = np.arange(-1, 3)  # The nodes that serve a cell.
MOST_LINES, SPARSE = 2**12, 4  # Along an axis; and the crossings to a point that is asked for.
FEW_NODES, MOST_NODES = 2**20, 2**25  # With few, it does not pay to drop those that serve no row.


class Spline(Stencil):
    def weights(self) -> list[Array]:
        s, t = self.share, 1 - self.share
        return [t**3 / 6, 2 / 3 - s * s * (1 - s / 2), 2 / 3 - t * t * (1 - t / 2), s**3 / 6]


def density(
    rows: np.ndarray, weights: np.ndarray | None, h: np.ndarray, points: np.ndarray
) -> np.ndarray | None:
    """None if the points are scattered or not finite, or would need too many nodes."""
    places = (points / h).T
    lines = [np.unique(each) for each in places]
    sizes, extent = [len(each) for each in lines], abs(places).max()
    if max(sizes) > MOST_LINES or math.prod(sizes) > SPARSE * len(points) or not extent < FARTHEST:
        return None

    def largest_array(nodes: Any) -> int:
        return max(math.prod(map(max, nodes, sizes)), *map(operator.mul, nodes, sizes))

    count = rounded_up(int(2 * FINE * (extent + 2 * REACH)), 1, CELLS)
    columns = [_padded(column, np.inf, width) for column, width in zip(rows.T, h)]
    needed = np.stack([_within_reach(each, count) for each in lines])
    if largest_array(needed.sum(1).tolist()) > FEW_NODES:
        needed &= np.asarray(_occupied(columns, count))
    starts, nodes = zip(*map(_nodes, needed))
    if largest_array([len(each) for each in nodes]) > MOST_NODES:
        return None
    total = len(rows) if weights is None else weights.sum(dtype=float)
    weights = None if weights is None else _padded(weights, 0)
    asked = [np.resize(each, rounded_up(len(each), 2, 64)) for each in lines]
    table = np.asarray(_on_lines(columns, weights, starts, nodes, asked))
    norm = total * (h * math.sqrt(2 * math.pi * VARIANCE)).prod()
    return table[tuple(map(np.searchsorted, lines, places))] / norm


def _padded(values: np.ndarray, filling: float, unit: float = 1.0) -> np.ndarray:
    out = np.empty(padded_size(len(values)), values.dtype)
    np.multiply(values, float(1 / unit), out=out[: len(values)])
    out[len(values) :] = filling
    return out


def _within_reach(lines: np.ndarray, count: int) -> np.ndarray:
    cells, steps = np.zeros(count, bool), np.arange(-REACH * FINE, REACH * FINE + 1)
    cells[np.floor(lines * FINE + count // 2).astype(int)[:, None] + steps] = True
    return cells


def _nodes(needed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's first node, or −1 if it has none, and the places of the nodes."""
    cells, starts = np.flatnonzero(needed), np.full(len(needed), -1, "int32")
    nodes = np.unique(cells[:, None] + OFFSETS)
    starts[cells] = np.searchsorted(nodes, cells + OFFSETS[0])
    size = rounded_up(len(nodes) + 1, 4, 128)
    return starts, np.resize((nodes - len(needed) // 2) / FINE, size)


@program(1)
def _occupied(columns: list[Array], count: int) -> Array:
    cells = (cells_of(column, count)[0] for column in columns)
    return jnp.stack([jnp.zeros(count, bool).at[each].set(True, **UNCHECKED) for each in cells])


@program()
def _on_lines(
    columns: list[Array], weights: Array | None, starts: Any, nodes: Any, lines: list[Array]
) -> Array:
    def stencil(column: Array, starts: Array) -> Spline:
        cell, share = cells_of(column, len(starts))
        start = read(starts, cell)
        return Spline(jnp.maximum(start, 0), share, start >= 0)

    weights = jnp.ones_like(columns[0]) if weights is None else weights
    table = spread(list(map(stencil, columns, starts)), weights, tuple(map(len, nodes)))
    for here, there in zip(nodes, lines):
        steps = here[:, None] - there
        kernel = jnp.where(abs(steps) < REACH + 1, jnp.exp(steps * steps * (-0.5 / VARIANCE)), 0)
        table = jnp.tensordot(table, kernel, (0, 0), precision="highest")
    return table
