"""A distribution whose cdf jumps: at atoms, and where a censored y lies beyond its follow-up."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxcde.data.block import FARTHEST
from jaxcde.distributions.counts import Counts
from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import Domain
from jaxcde.distributions.table import first_few
from jaxcde.engine.arrays import epsilon
from jaxcde.engine.linear import weighted_sum
from jaxcde.engine.pytree import Pytree, static
from jaxcde.engine.shapes import Response, Responses, Scalar, Values
from jaxcde.engine.term import safe_log

FAINT = 1e-4  # An atom with less of a chance is no mode.


class Jumps(Density, Pytree):
    """A `share` of the `rest`, a density or its table, and `chances` at some `places`.

    The first places are the `atoms`. Any others are ±`FARTHEST`, for what has no known place.
    """

    rest: Any
    share: Scalar
    places: Float[Array, " k"]
    chances: Float[Array, " k"]
    unit: Scalar  # Of y. A chance times this is a probability in the data's units.
    atoms: int = static()

    smooth = False

    @property
    def domain(self) -> Domain | None:  # type: ignore[override]
        return self.rest.domain

    @property
    def scale(self) -> Scalar:
        return self.rest.scale

    @property
    def mass(self) -> Scalar:
        return self.share * self.rest.mass + self.chances.sum()

    def table(self, refinement: int | None = None) -> Any:
        rest, k = self.rest.table(refinement), self.atoms
        if not (k and isinstance(rest, Counts)):
            return self.replace(rest=rest)
        known = self.share + self.chances[:k].sum()
        rest = rest.with_atoms(self.places[:k], self.chances[:k] / known, self.share / known)
        if k == len(self.places):
            return rest
        return Jumps(rest, known, self.places[k:], self.chances[k:], self.unit, 0)

    def positive(self) -> Self:
        return self.replace(rest=self.rest.positive())

    def mirrored(self) -> Self:
        return self.replace(rest=self.rest.mirrored(), places=-self.places)

    def _atom(self, points: Values) -> tuple[Array, Values]:
        """Whether each point is an atom, and its chance."""
        hits = points[:, None] == self.places[: self.atoms]
        return hits.any(1), (hits * self.chances[: self.atoms]).sum(1) * self.unit

    def pdf(self, points: Responses, rough: bool = False) -> Values:
        (hit, chance), rest = self._atom(points[:, 0]), self.share * self.rest.pdf(points)
        return jnp.where(hit, chance + (0 if self.rest.smooth else rest), rest)

    def log_density(self, point: Response) -> Scalar:
        return self.log_pdf(point[None])[0]

    def log_pdf(self, points: Responses) -> Values:
        hit, chance = self._atom(points[:, 0])
        rest = safe_log(self.share) + self.rest.log_pdf(points)
        return jnp.where(hit, safe_log(chance + (0 if self.rest.smooth else jnp.exp(rest))), rest)

    def cdf(self, points: Values) -> Values:
        passed = (self.places <= points[:, None]) & (points[:, None] > -FARTHEST)
        return self.share * self.rest.cdf(points) + (passed * self.chances).sum(1)

    def quantile(self, levels: Values) -> Values:
        earlier = ((self.places < self.places[:, None]) * self.chances).sum(1)
        below = self.share * self.rest.cdf(self.places) + earlier
        past = levels[:, None] > below + self.chances
        hits = (levels[:, None] > below) & ~past
        inner = (levels - (past * self.chances).sum(1)) / jnp.maximum(self.share, 1e-30)
        # A root far out in a tail would be slow to find, and then not used.
        inner = jnp.where(hits.any(1), 0.5, jnp.clip(inner, epsilon() / 4, 1 - epsilon()))
        found = self.rest.quantile(inner)
        return jnp.where(hits.any(1), self.places[hits.argmax(1)], found)

    def expect(self, psi: Callable[[Response], Array], polynomial: bool = False) -> Array:
        # A place without a chance may have no value.
        places = jnp.where(self.chances > 0, self.places, 0)
        own = weighted_sum(self.chances, jax.vmap(psi)(places[:, None]))
        return self.share * self.rest.expect(psi, polynomial) + own

    def quadrature(self, above: Scalar | None = None) -> tuple[Array, Array]:
        """Its nodes are not in order."""
        points, masses = self.rest.quadrature(above)
        chances = self.chances if above is None else self.chances * (self.places > above)
        return jnp.append(points, self.places), jnp.append(self.share * masses, chances)

    def roughness(self) -> Scalar:
        own = (self.chances[: self.atoms] ** 2).sum() * self.unit
        return self.share**2 * self.rest.roughness() + own

    def modes(self, max_count: int) -> tuple[Array, Array]:
        """An atom is higher than any density."""
        k = self.atoms
        ranked = jnp.argsort(-self.chances[:k])
        atoms = jnp.where(self.chances[ranked] > FAINT, self.places[ranked], jnp.nan)
        found, count = self.rest.modes(max_count)
        same = (abs(found[:, None] - atoms) <= 8 * epsilon() * abs(atoms)).any(1)
        heights = jnp.where(same | jnp.isnan(found), -1, self.rest.pdf(found[:, None]))
        both = jnp.append(atoms, jnp.where(same, jnp.nan, found)[jnp.argsort(-heights)])
        kept = both[jnp.argsort(jnp.isnan(both), stable=True)[:max_count]]
        return jnp.sort(kept), count - same.sum() + (~jnp.isnan(atoms)).sum()

    def _likelier(self) -> Array:
        """For each atom, the chance of those that a region takes before it."""
        chances = self.chances[: self.atoms]
        return ((chances > chances[:, None]) * chances).sum(1)

    def mass_above(self, point: Scalar) -> Scalar:
        hits, chances = point == self.places[: self.atoms], self.chances[: self.atoms]
        rest = self.rest.mass_above(point)
        found = jnp.where(rest < 1, chances.sum() + self.share * rest, 1)
        return jnp.where(hits.any(), (hits * self._likelier()).sum(), found)

    def region(self, level: Scalar, max_count: int) -> tuple[Array, Array]:
        """Atoms come first, since they have no length, and what has no known place comes last."""
        needed = (level - self.chances[: self.atoms].sum()) / jnp.maximum(self.share, 1e-30)
        intervals, count = self.rest.region(jnp.clip(needed, 1e-6, 1 - 1e-6), max_count)
        intervals, places = jnp.where(needed > 0, intervals, jnp.nan), self.places[: self.atoms]
        atoms = jnp.where(self._likelier() < level, places, jnp.nan)
        slack = 8 * epsilon() * abs(places)
        intervals = functools.reduce(_onto, zip(atoms, slack), intervals)
        inside = ((intervals[:, :1] <= atoms) & (atoms <= intervals[:, 1:])).any(0)
        atoms = jnp.where(inside, jnp.nan, atoms)
        ends = lax.sort(jnp.concatenate([intervals.ravel(), atoms, atoms]))
        index, there = first_few(~jnp.isnan(ends), 2 * max_count)
        found = jnp.where(there, ends[index], jnp.nan).reshape(max_count, 2)
        count = count * (needed > 0) + (~jnp.isnan(atoms)).sum()
        whole = jnp.full((max_count, 2), jnp.nan).at[0].set(jnp.array([-FARTHEST, FARTHEST]))
        unknown = (needed >= 1) & (self.chances[self.atoms :].sum() > 0)
        return jnp.where(unknown, whole, found), jnp.where(unknown, 1, count)


def _onto(intervals: Array, atom: tuple[Scalar, Scalar]) -> Array:
    """An end that is a rounding error from an atom goes onto it."""
    return jnp.where(abs(intervals - atom[0]) <= atom[1], atom[0], intervals)
