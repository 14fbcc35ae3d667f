"""A weighted average of laws."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.laws.base import Law, weighted_sum
from jaxcde.laws.domains import Domain, union


class Blend(Law):
    def __init__(self, laws: Sequence[Law], shares: Array, smooth: bool) -> None:
        self.laws, self.shares, self.smooth = laws, shares, smooth
        self.chunk = min(law.chunk for law in laws)

    @property
    def domain(self) -> Domain | None:  # type: ignore[override]
        return union([law.domain for law in self.laws])

    def coarse(self) -> Law:
        return Blend([law.coarse() for law in self.laws], self.shares, self.smooth)

    def _average(self, ask: Callable[[Law], Any]) -> Array:
        return weighted_sum(self.shares, jnp.stack([ask(law) for law in self.laws]))

    def density(self, point: Array) -> Array:
        return self._average(lambda law: law.density(point))

    def log_density(self, point: Array) -> Array:
        return log_average(jnp.stack([law.log_density(point) for law in self.laws]), self.shares)

    def cdf(self, points: Array) -> Array:
        return self._average(lambda law: law.cdf(points))

    def guess(self, levels: Array) -> Array:
        return self.laws[0].guess(levels)

    def quantile(self, levels: Array) -> Array:
        return self.invert_cdf(levels) if self.smooth else super().quantile(levels)

    def draw(self, uniforms: Array) -> Array:
        if uniforms.shape[1] == 1:
            return super().draw(uniforms)
        # The first uniform picks the law, and what is left of it is uniform again.
        before = jnp.cumsum(self.shares) - self.shares
        pick = (uniforms[:, :1] >= before[1:]).sum(1)
        rest = jnp.clip((uniforms[:, 0] - before[pick]) / self.shares[pick], 1e-7, 1 - 1e-7)
        draws = jnp.stack([law.draw(uniforms.at[:, 0].set(rest)) for law in self.laws])
        return draws[pick, jnp.arange(len(pick))]

    def expect(self, psi: Callable[[Array], Array], polynomial: bool = False) -> Array:
        return self._average(lambda law: law.expect(psi, polynomial))


def log_average(log_densities: Array, shares: Array) -> Array:
    """Over the first axis. It is -inf, with a zero gradient, where all of them are."""
    none = jnp.isneginf(log_densities).all(0)
    terms = jnp.where(none, 0, log_densities).T + jnp.log(shares)
    return jnp.where(none, -jnp.inf, jax.nn.logsumexp(terms, -1))
