"""Estimators that are ratios of sums of product kernels. They state their factors, once."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxcde.distributions.censoring import redistributed
from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import domain_of
from jaxcde.distributions.mixture import Mixture
from jaxcde.engine.arrays import namespace
from jaxcde.engine.dispatch import lattice_pays
from jaxcde.engine.lattice import FEWEST_ROWS, FINE, MAX_AXES
from jaxcde.engine.one_pass import staged_sums
from jaxcde.engine.problem import Problem
from jaxcde.engine.programs import padded_size
from jaxcde.engine.shapes import Covariates, PerRow, Responses, Rows
from jaxcde.engine.term import Term
from jaxcde.engine.tiles import batch_max
from jaxcde.estimators.base import Estimator, Floors, Formula
from jaxcde.estimators.binnable import Binnable
from jaxcde.kernels.product import NARROW, ProductKernel
from jaxcde.model import SearchSpace
from jaxcde.sums import grid
from jaxcde.sums.binned import NodeWeights
from jaxcde.sums.exact import LeftOut
from jaxcde.sums.histogram import log_conditional
from jaxcde.sums.ratios import Factor, RatioSums

TRACE = 1e-9  # Of each row's weight, which it keeps however far it is from x.
LATTICE_SPAN = 7  # Standard deviations, at the narrowest kernels from which a search starts.


class Factors(NamedTuple):
    """Σ x(u) y(v) / Σ x(u) at u = to_u(x) and v = to_v(y), times each margin's own density."""

    x: ProductKernel
    y: ProductKernel
    to_u: Callable[[Array], Array] = lambda x: x
    to_v: Callable[[Array], Array] = lambda y: y
    margins: tuple[Any, ...] = ()  # For each column of y, a `Margin` or None.


class ProductEstimator(Binnable, Estimator):
    """Its density, its full and mini-batch losses and its lattice all follow from `factors`."""

    def factors(self) -> Factors:
        raise NotImplementedError

    @property
    def divides(self) -> bool:
        """False if the denominator is the plain weight of the rows."""
        return self.sample.x.width > 0

    @property
    def v_key(self) -> str:
        return "y" if "y" in self.params else "x"

    @property
    def closed_forms(self) -> set[str]:
        return set() if self.signed and self.settings.form != "raw" else {"quantile", "expect"}

    def in_y(self, factors: Factors) -> Callable[[Mixture, PerRow, Floors, Any], Density]:
        """The way back from a density of v, given the rows' weights and any stand-in margins."""
        return lambda mixture, *_: mixture

    def in_v(self, factors: Factors) -> Callable[[Covariates, PerRow, Floors], Mixture]:
        """The formula for v given u."""
        x, y, domain = factors.x, factors.y, domain_of(factors.y, self.sample.live)
        if self.sample.sides:
            return self._beran(x, y, domain)
        mass = y.mass() if self.proper and not (self.signed and factors.margins) else 1.0
        published = x.kernels and not self.divides

        def at(u: Covariates, weights: PerRow, floors: Floors) -> Mixture:
            terms = x.weight(x.near(u)).times(Term(0.0, weights))
            terms = terms.times(x.norm(u)) if published else terms.normalised(mass)
            return Mixture(terms, y.widened(floors.get(self.v_key)), domain, self.signed)

        return at

    @property
    def takes_censoring(self) -> bool:
        return not (self.signed or self.clips)

    def _beran(self, x: ProductKernel, y: ProductKernel, domain: Any) -> Any:
        """Censored rows pass their kernel weights on to the seen rows beyond them."""
        sample = self.sample
        places = jnp.where(sample.censored > 0, sample.spans[:, 0], sample.spans[:, 1])
        places = jnp.where(sample.censored == 0, sample.y.values[:, 0], places)
        order = jnp.lexsort((sample.censored, places))
        x, y = (dataclasses.replace(kernel, data=kernel.data[order]) for kernel in (x, y))
        censored, mass = sample.censored[order], y.mass()

        def at(u: Covariates, weights: PerRow, floors: Floors) -> Mixture:
            # Where the rows nearby were followed less far, the trace lets the others speak.
            near = x.weights(u, weights[order]) + TRACE * weights[order]
            shares, beyond = redistributed(near, censored, sample.sides)
            terms = Term(0.0, shares + TRACE**2 * weights[order] * (censored == 0)).normalised(mass)
            mixture = Mixture(terms, y.widened(floors.get(self.v_key)), domain, False)
            mixture.beyond = beyond
            return mixture

        return at

    def formula(self) -> Formula:
        factors = self.factors()
        in_v, in_y = self.in_v(factors), self.in_y(factors)
        return lambda x, weights, floors: in_y(
            in_v(factors.to_u(x), weights, floors), weights, floors, None
        )

    def formula_left_out(self, rows: Rows | None, robust: bool) -> Array:
        if self.sample.histogram is not None:
            return self.binned_left_out()
        if self.signed and self.proper:
            return super().formula_left_out(rows, robust)
        lattice = self.lattice(padded_size(len(self.sample)) ** 2) if rows is None else None
        return (
            lattice.ratio(None, robust, 0.0) if lattice else self.ratio(rows, None, robust)
        ).log()

    def ratio(
        self,
        rows: Rows | None,
        points: Any,
        robust: bool | None,
        slack: float = 0.0,
        sizes: Any = None,
    ) -> Term:
        """The density at `points`, or at these rows without them, from one pass over the pairs.

        It is exact, or from a lattice of these `sizes`. A copula's rows and their masses move with
        the bandwidths, so the engine is told of those.
        """
        moving = {
            key: len(params)
            for key, params in self.params.items()
            if len(params) <= NARROW and (sizes or key != "x" or key == self.v_key)
        }

        def stage(scalars: list[Array], inputs: Any) -> tuple[Problem, Any]:
            (model, rows, points), supply = inputs, iter(scalars)
            moved = {key: jnp.stack([next(supply) for _ in range(k)]) for key, k in moving.items()}
            model = model.replace(params=model.params | moved)
            left_out = LeftOut(model.sample, rows, robust, model.settings.engine)
            sums = RatioSums(left_out, model.factors_at(left_out, points), model.divides)
            problem, guesses = sums.on_lattice(sizes, slack) if sizes else (sums.problem, None)
            return problem, (sums.scales, guesses)

        scalars = [value for key in moving for value in self.params[key]]
        sums, (scales, guesses) = staged_sums(stage, scalars, (self, rows, points))
        terms = [Term(score, value) for score, (value,) in sums]
        for k, (guess, good) in enumerate(guesses or ()):
            terms[k] = Term(*(jnp.where(good, a, b) for a, b in zip(guess, terms[k])))
        if self.divides:
            score, below = terms.pop(0)
            terms.append(Term(-score, 1 / jnp.where(below == 0, jnp.inf, below)))
        return functools.reduce(Term.times, terms + scales)

    def factors_at(self, left_out: LeftOut, points: Any) -> list[Factor]:
        x, y, to_u, to_v, margins = self.factors()
        floors = self.floors(left_out.rows, left_out.robust)
        u, v, t = (
            (to_u(points[0]), to_v(points[1]), points[1])
            if points
            else left_out.pick((x.data, y.data, self.sample.y.values))
        )
        return [Factor(x, u), Factor(y, v, floors.get(self.v_key), self.proper)] + [
            Factor(
                margin.kernel, t[:, k, None], floors["margin"][:, k, None] if floors else None, True
            )
            for k, margin in enumerate(margins)
            if margin
        ]

    def lattice_obstacle(self) -> str | None:
        return self.grid_obstacle()

    def binned_left_out(self) -> Array:
        histogram, x = self.sample.histogram, self.smoothings("x") if self.sample.x.width else []
        y = self.smoothings(self.v_key)
        return log_conditional(x, y, histogram.table, histogram.own, self.proper)

    def lattice(self, pairs: float) -> "ProductLattice | None":
        serves, n = self.settings.engine == "lattice", len(self.sample)
        if self.settings.engine == "auto" and n > FEWEST_ROWS and not self.lattice_obstacle():
            columns = self.columns()
            nodes = math.prod(kernel.levels or grid.nodes_for(columns, n) for kernel in columns)
            serves = lattice_pays(n, pairs, grid.smooth_count(columns), nodes)
        return ProductLattice(self) if serves else None

    def search_space(self) -> SearchSpace:
        space, columns, n = super().search_space(), self.columns(), len(self.sample)
        # A search in three axes passes through bandwidths that no shape of lattice spans.
        spanned = not space.batched or grid.smooth_count(columns) < MAX_AXES
        if space.cheap or not (spanned and self.lattice(padded_size(n) ** 2)):
            return space
        (narrow, *others), keys, xp = space.restarts, self.keys(), namespace(self)
        width = LATTICE_SPAN * FINE / grid.nodes_for(columns, n)
        floors = {key: xp.minimum(keys[key].param(width), p) for key, p in self.params.items()}
        return space._replace(
            restarts=[jax.tree.map(xp.maximum, narrow, floors), *others], batched=False
        )


class ProductLattice(NamedTuple):
    model: ProductEstimator
    pointwise: bool = True

    def ratio(self, points: Any, robust: bool | None, slack: float) -> Term:
        model, columns = self.model, self.model.columns()
        layouts = grid.layouts(columns, len(model.sample))
        params = jnp.concatenate([model.params[key] for key in ("x", "y") if key in model.params])
        ways = [
            functools.partial(model.ratio, None, points, robust, slack, sizes) for sizes in layouts
        ]
        return lax.switch(batch_max(grid.best_layout(columns, params, layouts)), ways)

    def density(self, x: Float[Array, "k d"], y: Responses, slack: float) -> Term:
        return self.ratio((x, y), None, slack)

    def densities(self) -> Callable[[Covariates], tuple[Density, Array]] | None:
        model, sample = self.model, self.model.sample
        if not (sample.x.width and model.proper and sample.y.width == 1):
            return None
        factors = model.factors()
        binned, in_y = NodeWeights(factors.x, factors.y, sample.row_weights), model.in_y(factors)
        mass, domain = binned.kernel.mass(), domain_of(factors.y, sample.live)
        weights, margins, fits = sample.probabilities, None, jnp.ones((), bool)
        if any(factors.margins):
            (margin,) = factors.margins
            own = NodeWeights(factors.x.columns([]), margin.kernel, sample.row_weights)
            ((_, weights), fits), margins = own(jnp.zeros(0)), [margin._replace(kernel=own.kernel)]

        def at(x: Covariates) -> tuple[Density, Array]:
            terms, good = binned(factors.to_u(x))
            return in_y(
                Mixture(terms.normalised(mass), binned.kernel, domain, False), weights, {}, margins
            ), good & fits

        return at
