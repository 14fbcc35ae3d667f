"""A smooth, increasing map of a column that can be learned."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.block import Block
from jaxcde.data.statistics import landmarks, map_columns
from jaxcde.engine.arrays import namespace
from jaxcde.engine.pytree import Pytree
from jaxcde.engine.roots import invert


class Knots(NamedTuple):
    """Where each column's warp may bend, and over what length. Both have shape (d, knots)."""

    places: Any
    lengths: Any


def knots_of(block: Block, live: Any, levels: list[float], given: Any) -> Knots:
    if given is not None:
        return Knots(*np.reshape(given, (2, block.width, len(levels))))
    places = map_columns(landmarks, block.values, live, np.array(levels)).T
    xp = namespace(places)
    places = xp.clip(places, -5, 5)
    shortest = xp.maximum(block.ties.gap, 0.02)[:, None]
    return Knots(places, xp.maximum(xp.gradient(places, axis=1) / 2, shortest))


def neutral(knots: Knots) -> np.ndarray:
    """The starting parameters: a slope, then each knot's weight, shift and length."""
    return np.zeros((len(knots.places), 1 + 3 * knots.places.shape[1]))


class Warp(Pytree):
    """A line plus a few asinh curves, scaled to keep 0 in place and [−1, 1] two units long.

    It can make a skewed column symmetric, and its tails are logarithmic over a long way.
    """

    line: Float[Array, " d"]
    weights: Float[Array, "d knots"]
    places: Float[Array, "d knots"]
    lengths: Float[Array, "d knots"]
    zero: Any = 0.0
    unit: Any = 1.0

    @classmethod
    def of(cls, params: Array, knots: Knots) -> Self:
        weights, shifts, lengths = jnp.split(params[:, 1:], 3, 1)
        raw = cls(
            jnp.exp(params[:, 0]),
            jnp.exp(weights) * knots.lengths,
            knots.places + shifts * knots.lengths / 2,
            knots.lengths * jnp.exp(lengths),
        )
        below, zero, above = raw._raw(jnp.array([[-1.0], [0.0], [1.0]]))
        return raw.replace(zero=zero, unit=(above - below) / 2)

    def _weighed(self, bends: Array) -> Any:
        # XLA reduces a short axis slowly.
        return sum(jnp.unstack(self.weights * bends, axis=-1), 0.0)

    def _raw(self, values: Array) -> Array:
        bends = arcsinh((values[..., None] - self.places) / self.lengths)
        return self.line * values + self._weighed(bends)

    def __call__(self, values: Array) -> Array:
        """Of (..., d) values."""
        return (self._raw(values) - self.zero) / self.unit

    def slope(self, values: Array) -> Array:
        bends = jax.lax.rsqrt((values[..., None] - self.places) ** 2 + self.lengths**2)
        return (self.line + self._weighed(bends)) / self.unit

    def inverse(self, targets: Array) -> Array:
        return jnp.sinh(invert(lambda s: self(jnp.sinh(s)), targets, targets, -21.0, 21.0, 1e-2))


@jax.custom_jvp
def arcsinh(z: Array) -> Array:
    """XLA's own keeps the digits of a tiny z, which takes far longer to compile and to run."""
    return jnp.sign(z) * jnp.log(abs(z) + jnp.sqrt(z * z + 1))


arcsinh.defjvps(lambda tangent, _, z: tangent * jax.lax.rsqrt(z * z + 1))
