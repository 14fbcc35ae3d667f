"""Estimators that are ratios of sums of product kernels. The engine and the lattice take those."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine.dispatch import exact_rows, lattice_pays
from jaxcde.engine.lattice import FINE, MAX_AXES
from jaxcde.engine.problem import Problem
from jaxcde.engine.sums import staged_sums
from jaxcde.engine.term import Term
from jaxcde.engine.tiles import batch_max
from jaxcde.kernels.product import NARROW
from jaxcde.laws.base import Law
from jaxcde.laws.mixture import Mixture
from jaxcde.smoothing import clipping, tracks
from jaxcde.smoothing.binned import NodeWeights
from jaxcde.smoothing.conditional import Conditional, Floors
from jaxcde.smoothing.ratios import Factor, Sums


class Separable(Conditional):
    """The density is Σ Kx Ky / Σ Kx, times any marginal densities."""

    @property
    def divides(self) -> bool:
        """False if the denominator is the plain weight of the rows."""
        return self.conditional

    def factors(self, floors: Floors, points: tuple[Array, Array] | None) -> list[Factor]:
        """The covariates, the response, then the margins: at (x, y) `points`, or at the rows."""
        raise NotImplementedError

    def _columns(self) -> list[Any]:
        axes = self.axes()
        return [kernel for key in ("x", "y") if key in axes for kernel in axes[key].kernels]

    def lattice_obstacle(self) -> str | None:
        columns = self._columns()
        if not 0 < sum(not kernel.levels for kernel in columns) <= MAX_AXES:
            return f"it takes from 1 to {MAX_AXES} continuous columns in all"
        if math.prod(kernel.levels or 1 for kernel in columns) > tracks.MAX_LEVELS:
            return f"it takes up to {tracks.MAX_LEVELS} combinations of levels"
        if len(columns) > NARROW or not all(kernel.gridded for kernel in columns):
            return "it takes Gaussian and beta kernels, and no periodic column"
        if self.sample.groups is not None or clipping.applies(self):
            return "it takes no groups, lags or clipping"
        return None

    def on_lattice(self, work: float) -> bool:
        if self.settings.engine != "auto" or self.lattice_obstacle():
            return self.settings.engine == "lattice"
        columns, n = self._columns(), len(self.sample)
        nodes = math.prod(kernel.levels or tracks.nodes_for(columns, n) for kernel in columns)
        return lattice_pays(n, work, sum(not kernel.levels for kernel in columns), nodes)

    @property
    def batched(self) -> bool:
        # A search in three axes passes through bandwidths that no shape of lattice spans.
        three = sum(not kernel.levels for kernel in self._columns()) > 2
        large = self.settings.engine == "auto" and len(self.sample) > exact_rows()
        return large and (three or not self.on_lattice(len(self.sample) ** 2))

    def formula_left_out(self, robust: bool) -> Array:
        if self.signed and self.proper:
            return super().formula_left_out(robust)
        if self.on_lattice(len(self.sample) ** 2):
            return self._on_best_lattice(None, robust, 0.0).log()
        return self._ratio(None, robust, 0.0, None).log()

    def lattice_density(self, x: Array, y: Array, slack: float) -> Term:
        return self._on_best_lattice((x, y), None, slack)

    def _on_best_lattice(self, points: Any, robust: bool | None, slack: float) -> Term:
        columns = self._columns()
        options = tracks.layouts(columns, len(self.sample))
        params = jnp.concatenate([self.params[key] for key in ("x", "y") if key in self.params])
        ways = [functools.partial(self._ratio, points, robust, slack, sizes) for sizes in options]
        return lax.switch(batch_max(tracks.best_layout(columns, params, options)), ways)

    def lattice_laws(self, queries: int) -> Callable[[Array], tuple[Law, Array]] | None:
        simple = self.conditional and self.proper and self.sample.y.width == 1
        pays = self.on_lattice(queries * len(self.sample))
        return self.binned_laws() if simple and pays else None

    def binned_laws(self) -> Callable[[Array], tuple[Law, Array]]:
        x, y = (factor.window for factor in self.factors({}, None)[:2])
        binned = NodeWeights(x, y, self.sample.row_weights)
        mass, domain = binned.window.mass(), self.domain(y)

        def law(point: Array) -> tuple[Mixture, Array]:
            weights, good = binned(point)
            return Mixture(weights.shares(mass), binned.window, domain, False), good

        return law

    def restarts(self) -> list[Any]:
        narrow, *others = super().restarts()
        if self.on_lattice(len(self.sample) ** 2) and not self.batched:
            # At this width, the lattice spans 7 standard deviations.
            share = 7 * FINE / tracks.nodes_for(self._columns(), len(self.sample))
            axes = self.axes()
            floors = {k: jnp.minimum(axes[k].param(share), p) for k, p in self.params.items()}
            narrow = jax.tree.map(jnp.maximum, narrow, floors)
        return [narrow, *others]

    def _ratio(
        self, points: Any, robust: bool | None, slack: float, sizes: list[int] | None
    ) -> Term:
        """The density at `points`, or at each row without that row, from one pass over the pairs.

        It is exact, or from a lattice of these `sizes`. A copula's rows and their masses move with
        the bandwidths, so those are the engine's knobs.
        """
        moving = {
            key: len(params)
            for key, params in self.params.items()
            if len(params) <= NARROW and (sizes or key != "x" or not self.conditional)
        }

        def stage(knobs: list[Array], inputs: Any) -> tuple[Problem, Any]:
            (model, points), supply = inputs, iter(knobs)
            moved = {key: jnp.stack([next(supply) for _ in range(k)]) for key, k in moving.items()}
            model = model.replace(params=model.params | moved)
            factors = model.factors(model.floors(bool(robust)), points)
            sums = Sums(model.sample, factors, model.divides, robust, model.settings.engine)
            problem, guesses = sums.on_lattice(sizes, slack) if sizes else (sums.problem, None)
            return problem, (sums.scales, guesses)

        knobs = [value for key in moving for value in self.params[key]]
        sums, (scales, guesses) = staged_sums(stage, knobs, (self, points))
        terms = [Term(score, value) for score, (value,) in sums]
        for k, (guess, good) in enumerate(guesses or ()):
            terms[k] = Term(*(jnp.where(good, a, b) for a, b in zip(guess, terms[k])))
        if self.divides:
            score, below = terms.pop(0)
            terms.append(Term(-score, 1 / jnp.where(below == 0, jnp.inf, below)))
        return functools.reduce(Term.times, terms + scales)
