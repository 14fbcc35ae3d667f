"""Left-out sums over a histogram: a small matrix product for each axis, and a read for each row.

They are those of the rows moved to their nodes, with no bound on the difference. So they steer a
search, and no answer comes from them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.data.histogram import Bins
from jaxcde.engine.arrays import epsilon
from jaxcde.engine.lattice import flat_index, read, windows
from jaxcde.engine.linear import dot
from jaxcde.engine.term import FAR
from jaxcde.kernels.product import ProductKernel

FAINT, CUT = -15.0, -36.0  # Scores: beside a row in the same cell, and short of subnormal products.
LEAST = 1e-17  # Of a denominator. A numerator's is its square, so a row with neither scores low.


class Smoothing(NamedTuple):
    """One column's kernel between its nodes, over its value at the node itself."""

    column: ProductKernel
    bins: Bins
    apart: Array  # Between different nodes, in the blocks of a banded product.
    itself: float
    log_norm: Array  # What makes it a density, at each node.

    @classmethod
    def of(cls, column: ProductKernel, bins: Bins, floors: Array | None = None) -> Self:
        """`column` sits on the nodes. Without `floors`, it is a covariate's."""
        scored = column.widened(floors)
        query, rows = scored.query(column.data), column.rows()
        peak = jnp.broadcast_to(column.pair(query, rows).factor, bins.nodes.shape)
        score, factor = column.pair(jax.tree.map(_asking, query), jax.tree.map(_asked, rows))
        number = jnp.arange(len(peak))
        others = (_asking(number) != _asked(number)) & (_asked(bins.weights) > 0)
        score = jnp.where(others, jnp.minimum(score, 0), FAR)
        if floors is None:  # A row far from all others leans on the nearest, which must not vanish.
            score += lax.stop_gradient(jnp.clip(FAINT - score.max(-1, keepdims=True), 0, -FAR / 2))
        values = jnp.where(score > CUT, jnp.exp(score) * factor / _asking(peak), 0)
        log_norm = scored.norm(column.data).score + jnp.log(peak)
        return cls(column, bins, values, 1.0, log_norm)

    def log_norms(self) -> Array:
        return read(self.log_norm, self.bins.index)

    def times_step(self, power: int, coordinates: Array) -> Self:
        """Times that power of the step from a node to the others."""
        if not power:
            return self
        steps = _asked(coordinates) - _asking(coordinates)
        return self._replace(apart=self.apart * steps**power, itself=0.0)

    def unrounded(self) -> Array:
        """For each row, the mean log-density in its bin, less that at its node."""
        weights, rate = self.bins.weights, jnp.exp(-2 * self.column.params[0])
        total, first, second = (
            self.times_step(k, self.bins.nodes).along(0, weights) for k in range(3)
        )
        total = jnp.maximum(total + weights, LEAST)
        bend = rate * (rate * (second / total - (first / total) ** 2) - 1)
        return read(self.bins.variances / 2 * bend, self.bins.index)

    def along(self, axis: int, grid: Array) -> Array:
        lines = jnp.moveaxis(grid, axis, 0)
        sums = dot(self.apart, windows(lines.reshape(len(lines), -1)))
        return jnp.moveaxis(sums.reshape(lines.shape), 0, axis)


def left_out_sums(axes: Sequence[Smoothing], table: Array, own: Any) -> Array:
    """For each row, Σ table * Π kernels, less its `own` part of its cell.

    The other cells are summed apart from that one, so that nothing cancels at an isolated row.
    """
    others, itself = axes[0].along(0, table), axes[0].itself
    for k, axis in enumerate(axes[1:], 1):
        others = axis.along(k, others + itself * table) + axis.itself * others
        itself *= axis.itself
    cells, _ = flat_index([axis.bins.index for axis in axes], table.shape)
    rest = read(table.ravel(), cells) - own
    rest = jnp.where(abs(rest) > 4 * epsilon() * abs(own), rest, 0)
    return read(others.ravel(), cells) + itself * rest


def log_conditional(
    x: list[Smoothing], y: list[Smoothing], table: Array, own: Array, normalised: bool
) -> Array:
    """Each row's log-density of y given x without it. If `normalised`, by its kernels' masses."""
    above, norms = left_out_sums(x + y, table, own), sum(axis.log_norms() for axis in y)
    for axis in reversed(y):
        mass = axis.column.mass() if normalised else 1.0
        table = (table * mass).sum(-1)
        own = own if isinstance(mass, float) else own * read(mass, axis.bins.index)
    below = left_out_sums(x, table, own) if x else table - own
    return norms + jnp.log(jnp.maximum(above, LEAST**2)) - jnp.log(jnp.maximum(below, LEAST))


def _asking(values: Array) -> Array:
    return values.reshape(len(windows(values)), -1, 1)


def _asked(values: Array) -> Array:
    return windows(values)[:, None]
