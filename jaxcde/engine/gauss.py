"""A weighted sum of normal distribution functions on a line, in constant time a query.

The rows are gathered into boxes two standard deviations wide, and each box is replaced by its
Hermite series: Φ(z − δ) = Φ(z) − φ(z) Σ δᵏ Heₖ₋₁(z)/k!. Only boxes that hold rows exist, so
outliers cost nothing, and the series is cut at the rounding error.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from jaxcde.engine.arrays import real
from jaxcde.engine.lattice import FINE, OFFSETS, Stencil, cells_of, gather, spread
from jaxcde.engine.pytree import Pytree
from jaxcde.engine.tiles import batch_max, map_tiles, tile_size

TABLE = 2**16  # Nodes.
REACH = 6 * FINE


def _orders() -> tuple[int, int]:
    """Terms of the series, and boxes on each side of a query."""
    return (14, 3) if real() == np.float32 else (28, 4)


class NormalSum(Pytree):
    firsts: Array  # Each box's smallest row, in order, then infinity.
    below: Array  # The weight in earlier boxes.
    series: Array  # Each box's weight, then the coefficients of its polynomial in z.
    sd: Array

    @jax.jit
    def __call__(self, points: Array) -> Array:
        """Σ weights * Φ((point − row)/sd) at each point."""
        return map_tiles(self._at, points.ravel(), tile_size() // 32).reshape(points.shape)

    def _at(self, points: Array) -> Array:
        _, side = _orders()
        start = jnp.searchsorted(self.firsts, points, side="right") - 1 - side
        boxes = start[..., None] + jnp.arange(2 * side + 1)
        firsts = self.firsts[boxes]
        there = (boxes >= 0) & (boxes < len(self.firsts)) & jnp.isfinite(firsts)
        z = jnp.clip((points[..., None] - jnp.where(there, firsts, 0)) / self.sd - 1, -12, 12)
        weight, *coefficients = jnp.unstack(self.series[boxes], axis=-1)
        polynomial = coefficients.pop()
        for coefficient in reversed(coefficients):
            polynomial = polynomial * z + coefficient
        parts = weight * ndtr(z) - jnp.exp(-z * z / 2) * polynomial
        return self.below[jnp.maximum(start, 0)] + jnp.where(there, parts, 0).sum(-1)


@jax.jit
def normal_sum(rows: Array, weights: Array, sd: Array) -> NormalSum:
    terms, order = _orders()[0], jnp.argsort(rows)
    ordered, weights = rows[order], weights[order]
    n, fixed = len(ordered), lax.stop_gradient(ordered)
    cell = jnp.floor(fixed / (2 * lax.stop_gradient(sd)))
    box = jnp.cumsum(jnp.diff(cell, prepend=cell[:1]) != 0)
    firsts = jnp.full(n, jnp.inf).at[box].min(fixed, indices_are_sorted=True)
    offset = jnp.clip((ordered - firsts[box]) / sd - 1, -2, 2)
    powers = [weights]
    for _ in range(terms):
        powers.append(powers[-1] * offset)
    moments = jax.ops.segment_sum(jnp.stack(powers, 1), box, n, indices_are_sorted=True)
    basis = np.eye(terms + 1)
    for k in range(1, terms + 1):
        hermite = np.polynomial.hermite_e.herme2poly([0] * (k - 1) + [1])
        basis[k, 1 : k + 1] = hermite / (math.factorial(k) * math.sqrt(2 * math.pi))
    series = jnp.dot(moments, basis.astype(real()), precision="highest")
    return NormalSum(firsts, jnp.cumsum(moments[:, 0]) - moments[:, 0], series, sd)


class NormalTable(Pytree):
    """The same sums to a few millionths, read from a lattice, which needs no sorting.

    Rows that span more than the lattice take the boxes after all.
    """

    values: Array
    boxes: Any  # A `NormalSum`, unless it is known to be of no use.
    overflows: Array
    sd: Array

    def __call__(self, points: Array) -> Array:
        def read(table: NormalTable, points: Array) -> Array:
            return gather([_stencil(points.ravel(), table.sd)], table.values).reshape(points.shape)

        if self.boxes is None:
            return read(self, points)
        ways = map(jax.checkpoint, (lambda table, points: table.boxes(points), read))
        return lax.cond(batch_max(self.overflows), *ways, self, points)


def pruned(tree: Any) -> Any:
    """Concrete tables that hold all their rows drop their boxes, which are slow to compile."""

    def prune(node: Any) -> Any:
        fits = isinstance(node, NormalTable) and not np.asarray(node.overflows).any()
        return node.replace(boxes=None) if fits else node

    return jax.tree.map(prune, tree, is_leaf=lambda node: isinstance(node, NormalTable))


def _stencil(points: Array, sd: Array) -> Stencil:
    edge = (TABLE // 2 - len(OFFSETS)) / FINE
    cell, share = cells_of(jnp.clip(points / lax.stop_gradient(sd), -edge, edge), TABLE)
    return Stencil(cell + OFFSETS[0], share, jnp.ones(points.shape, bool))


@jax.jit
def normal_table(rows: Array, weights: Array, sd: Array) -> NormalTable:
    overflows = (abs(rows) * FINE > (TABLE // 2 - 2 * REACH) * sd).any()
    masses, steps = spread([_stencil(rows, sd)], weights, (TABLE,)), np.arange(-REACH, REACH + 1)
    blur = ndtr(steps / FINE * (lax.stop_gradient(sd) / sd)) - (steps >= 0)
    around = jnp.pad(masses, REACH)[jnp.arange(TABLE)[:, None] + (REACH - steps)]
    running = jnp.cumsum(masses)
    values = (running + (around * blur).sum(1)) * (weights.sum() / running[-1])
    blank = jax.eval_shape(normal_sum, rows, weights, sd)
    ways = jax.checkpoint(normal_sum), lambda *_: jax.tree.map(jnp.zeros_like, blank)
    overflows = batch_max(overflows)
    return NormalTable(values, lax.cond(overflows, *ways, rows, weights, sd), overflows, sd)
