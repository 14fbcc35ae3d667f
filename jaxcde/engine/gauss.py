"""A weighted sum of normal distribution functions on a line, in constant time a query.

The rows are gathered into boxes two standard deviations wide, and each box is replaced by its
Hermite series: Φ(z − δ) = Φ(z) − φ(z) Σ δᵏ Heₖ₋₁(z)/k!. Only boxes that hold rows exist, so
outliers cost nothing, and the series is cut at the rounding error.
"""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr

from jaxcde.engine.arrays import real
from jaxcde.engine.pytree import Pytree


def _orders() -> tuple[int, int]:
    """Terms of the series, and boxes on each side of a query."""
    return (14, 3) if real() == np.float32 else (28, 4)


class NormalSum(Pytree):
    firsts: Array  # Each box's smallest row, in order, then infinity.
    below: Array  # The weight in earlier boxes.
    series: Array  # Each box's weight, then the coefficients of its polynomial in z.
    sd: Array

    @classmethod
    def of(cls, ordered: Array, weights: Array, sd: Array) -> Self:
        """Prepare the sum over rows in increasing order."""
        return _prepare(ordered, weights, sd)

    @jax.jit
    def __call__(self, points: Array) -> Array:
        """Σ weights * Φ((point − row)/sd) at each point."""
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
def _prepare(ordered: Array, weights: Array, sd: Array) -> NormalSum:
    terms, _ = _orders()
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
