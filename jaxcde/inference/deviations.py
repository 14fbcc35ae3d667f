"""Bootstrap deviations of sums over the rows, as one matrix product."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import namespace
from jaxcde.inference.bootstrap import Scheme, draw

POOLS = 2048
ANSCOMBE = 3 / 8  # Added to a count, it steadies the variance of its square root.


def noise(key: Array, draws: int, size: int, count: Array, scheme: Scheme) -> Array:
    """Z − 1, of shape (draws, size)."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(draws))
    return jax.vmap(lambda key: draw(key, size, count, scheme))(keys) - 1


def student(critical: Any, freedom: Any) -> Any:
    """Student's point that matches a normal one, by Wallace's approximation."""
    xp = namespace(critical, freedom)
    return xp.sqrt(freedom * xp.expm1(critical**2 / (freedom - 0.5)))


def reaches(critical: Any, error: Any, step: Any) -> Any:
    """From an estimate to a limit on Anscombe's scale. One more row moves it `step` that way."""
    reach = critical * error
    return namespace(reach, step).maximum(reach + critical**2 * step / 4, reach / 2)


class Deviations:
    """Σ (Zᵢ − 1) * termᵢ for many draws of Z.

    Beyond `POOLS` units, the units are dealt at random into so many pools, and each pool gets one
    multiplier. Pools are as independent as units, and the draws no longer cost more with n.
    """

    def __init__(self, key: Array, sample: Sample, draws: int, scheme: Scheme) -> None:
        dealing, drawing = jax.random.split(key)
        n, unit = len(sample), sample.units()
        self.size = min(n, POOLS)
        self.hands: Array | None = None
        count = unit.max() + 1
        if n > POOLS:
            used = jnp.arange(n) < (n if sample.count is None else sample.count)
            shuffled = jnp.argsort(jnp.where(used, jax.random.uniform(dealing, (n,)), 1))
            if sample.groups is None:  # Equal pools, which a product can sum. Row n is padding.
                self.hands = (
                    jnp.pad(shuffled, (0, -n % POOLS), constant_values=n).reshape(-1, POOLS).T
                )
                count = jnp.asarray(POOLS)
            else:
                unit = jnp.where(count > POOLS, shuffled[unit] % POOLS, unit)
                count = jnp.minimum(count, POOLS)
        self.pool = unit
        self.noise = noise(drawing, draws, self.size, count, scheme)

    def _pooled(self, weights: Array, terms: Array) -> Array:
        if self.hands is None:
            return jax.ops.segment_sum(weights[:, None] * terms, self.pool, self.size)
        dealt = (a.at[self.hands].get(mode="fill", fill_value=0) for a in (weights, terms))
        return jnp.einsum("pl,plk->pk", *dealt, precision="highest")

    def __call__(self, weights: Array, terms: Array, centre: Array | float) -> tuple[Array, Array]:
        """(draws, k) deviations for termᵢ = weights[i] (terms[i] − centre), and their variance."""
        pooled = (
            self._pooled(weights, terms) - self._pooled(weights, jnp.ones((len(terms), 1))) * centre
        )
        return self.noise @ pooled, (pooled * pooled).sum(0)
