"""Laws that mend another: its negative parts, its mass, or its lack of data."""

import copy
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcde.engine.term import safe_log
from jaxcde.laws.base import Law

TAIL = 0.01  # The share of the envelope in a proper law.


def with_tail(log_density: Array, log_envelope: Array) -> Array:
    both = jnp.isneginf(log_density) & jnp.isneginf(log_envelope)
    mixed = jnp.logaddexp(jnp.where(both, 0, log_density), log_envelope + math.log(TAIL))
    return jnp.where(both, -jnp.inf, mixed)


class Positive(Law):
    """The positive part of a law, plus a little of an `envelope` that keeps it from being zero."""

    def __init__(self, law: Law, envelope: Law | None = None) -> None:
        self.law, self.envelope, self.domain, self.chunk = law, envelope, law.domain, law.chunk

    def density(self, point: Array) -> Array:
        part = self.law.height(point)
        return part if self.envelope is None else part + TAIL * self.envelope.density(point)

    def log_density(self, point: Array) -> Array:
        part = self.law.log_density(point)
        return part if self.envelope is None else with_tail(part, self.envelope.log_density(point))

    def coarse(self) -> "Positive":
        return Positive(self.law.coarse(), self.envelope and self.envelope.coarse())

    def rough_mass(self) -> Array:
        """The mass from a small table, whose error the envelope's known mass of 1 cancels."""
        assert self.domain is not None and self.envelope is not None
        own, known = (
            self.domain.table(law.along("density"), 129).total() for law in (self, self.envelope)
        )
        return (own + 1e-6) / (known + 1e-6)


class Normalised(Law):
    """A positive law divided by its numerical integral."""

    def __init__(self, law: Positive) -> None:
        self.law, self.domain, self.chunk = law, law.domain, law.chunk
        self.mass = law.tabulate("density", lambda table: table.total())

    def coarse(self) -> Law:
        out = copy.copy(self)
        out.law = self.law.coarse()
        out.chunk = out.law.chunk
        return out

    def height(self, point: Array) -> Array:
        return self.law.density(point)

    def density(self, point: Array) -> Array:
        return self.height(point) / self.mass

    def log_density(self, point: Array) -> Array:
        return self.law.log_density(point) - jnp.log(self.mass)

    def cdf(self, points: Array) -> Array:
        return self.tabulate("height", lambda table: table.integral(points) / table.total())

    def expect(self, psi: Callable[[Array], Array], polynomial: bool = False) -> Array:
        return self.law.expect(psi)


class Clipped(Law):
    """`marginal` where `swap` holds, and elsewhere `law` with only `share` of its mass."""

    def __init__(self, law: Law, marginal: Law, swap: Array, share: Any) -> None:
        self.law, self.marginal, self.swap, self.share = law, marginal, swap, share
        self.domain, self.chunk = law.domain, law.chunk

    def coarse(self) -> Law:
        return Clipped(self.law.coarse(), self.marginal.coarse(), self.swap, self.share)

    def _either(self, ask: Callable[[Law], Array]) -> Array:
        return jnp.where(self.swap, ask(self.marginal), ask(self.law))

    def height(self, point: Array) -> Array:
        return self._either(lambda law: law.height(point))

    def density(self, point: Array) -> Array:
        return self.share * self._either(lambda law: law.density(point))

    def log_density(self, point: Array) -> Array:
        return safe_log(self.share) + self._either(lambda law: law.log_density(point))

    def cdf(self, points: Array) -> Array:
        return self.share * self._either(lambda law: law.cdf(points))

    def quantile(self, levels: Array) -> Array:
        return self._either(lambda law: law.quantile(levels))

    def draw(self, uniforms: Array) -> Array:
        return self._either(lambda law: law.draw(uniforms))

    def expect(self, psi: Callable[[Array], Array], polynomial: bool = False) -> Array:
        return self._either(lambda law: law.expect(psi, polynomial))
