"""From an estimator's published formula to a proper, clipped law and its leave-one-out score."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.engine.term import Term, safe_log
from jaxcde.engine.tiles import map_items
from jaxcde.kernels import HigherOrder
from jaxcde.kernels.product import Window
from jaxcde.laws.base import Law
from jaxcde.laws.corrections import TAIL, Clipped, Normalised, Positive
from jaxcde.laws.domains import Domain, domain_of
from jaxcde.laws.mixture import Mixture
from jaxcde.smoothing import clipping
from jaxcde.smoothing.left_out import density_left_out
from jaxcde.smoothing.smoother import Smoother

Floors = dict[str, Array]
Formula = Callable[[Array, Array, Floors], Law]  # Of one x, the rows' shares and y's floors.


class Conditional(Smoother):
    """A subclass gives `formula`, and may give a faster `formula_left_out`."""

    response_key = "y"  # The bandwidth of y's marginal density.
    normalised_rows = 96  # How many left-out laws the loss integrates numerically.

    def formula(self) -> Formula:
        raise NotImplementedError

    @property
    def signed(self) -> bool:
        """Whether the formula needs mending to be a density."""
        return any(kernel.signed for axis in self.axes().values() for kernel in axis.kernels)

    @property
    def proper(self) -> bool:
        return self.settings.form == "proper"

    def envelope(self) -> "Conditional":
        """A simpler estimator that is never negative, from which the proper form takes its tail."""
        return self.with_kernels(lambda k: k.parent if isinstance(k, HigherOrder) else k)

    def checked(self) -> Self:
        if self.signed and self.proper and self.sample.y.width > 1:
            raise ValueError(
                "This estimator is normalised numerically, which takes one column. "
                'For several, pass form="raw" or form="positive".'
            )
        return self

    def domain(self, window: Window) -> Domain | None:
        return domain_of(window, self.sample.live) if len(window.kernels) == 1 else None

    def floors(self, robust: bool) -> Floors:
        """Each row's smallest response parameters: a tie is scored no finer than its grain."""
        axes = self.axes().items() if robust else ()
        return {key: axis.param(axis.grain) for key, axis in axes if axis.grain is not None}

    def _positive(self) -> Formula:
        formula = self.formula()
        if not self.signed or self.settings.form == "raw":
            return formula
        if not self.proper:
            return lambda *where: Positive(formula(*where))
        envelope = self.envelope().formula()
        return lambda *where: Positive(formula(*where), envelope(*where))

    def laws(self, robust: bool = False) -> Callable[..., Law]:
        positive, clipped = self._positive(), clipping.applies(self)
        window, all_floors = self.window(self.response_key), self.floors(robust)

        def law(x: Array, row: Array | None = None, tied: bool = False) -> Law:
            shares = self.sample.without(row, robust)
            floors = {key: values[row] for key, values in all_floors.items()} if tied else {}
            out = positive(x, shares, floors)
            if self.signed and self.proper:
                assert isinstance(out, Positive)
                out = Normalised(out)
            if not clipped:
                return out
            weights = Term(0.0, shares).shares(window.mass())
            scored = window.widened(floors.get(self.response_key))
            marginal = Mixture(weights, scored, self.domain(window), False)
            return Clipped(out, marginal, *clipping.at(self, x, shares))

        return law

    def formula_left_out(self, robust: bool) -> Array:
        """Each row's log-density without it, before any numerical normaliser or clipping."""
        return self._formula_at(jnp.arange(len(self.sample)), robust)

    def _formula_at(self, rows: Array, robust: bool) -> Array:
        positive, sample = self._positive(), self.sample

        def score(item: Any) -> Array:
            row, x, y, floors = item
            return positive(x, sample.without(row, robust), floors).log_density(y)

        columns = sample.x.values, sample.y.values, self.floors(robust)
        return self.each(score, (rows, *jax.tree.map(lambda leaf: leaf[rows], columns)))

    def lessons(self, rows: Array) -> tuple[Array, Array]:
        if not (self.batched and self.signed and self.proper) or clipping.applies(self):
            return super().lessons(rows)
        # In so large a sample the formula's mass is 1, and a table for each row would take hours.
        scores = self._formula_at(rows, True) - math.log1p(TAIL)
        return scores, scores

    def _log_mass_left_out(self, robust: bool) -> Array:
        """The numerical normaliser of each left-out law.

        It is near 1 but at the edge of the data. So in a large sample it is taken at every outer
        row and at ever fewer inner ones, and interpolated between them.
        """
        positive, sample = self._positive(), self.sample
        x, count = sample.x.values, sample.live.sum()
        radius = jnp.where(sample.live, (x * x).sum(1), -1)
        order = jnp.lexsort((sample.y.values[:, 0], x.sum(1), -radius))
        steps = jnp.arange(min(self.normalised_rows, len(sample)))
        spread = ((count - 1) * (steps / (self.normalised_rows - 1)) ** 3).astype(int)
        ranks = jnp.minimum(jnp.maximum(steps, spread), count - 1)

        def log_mass(row: Array) -> Array:
            law = positive(x[row], sample.without(row, robust), {})
            assert isinstance(law, Positive)
            return jnp.log(law.rough_mass())

        by_rank = jnp.interp(
            jnp.arange(len(x)) * 1.0, ranks * 1.0, map_items(log_mass, order[ranks])
        )
        return jnp.zeros(len(x)).at[order].set(by_rank)

    def left_out(self, robust: bool, rows: Array | None = None) -> Array:
        if rows is not None:
            return super().left_out(robust, rows)
        scores = self.formula_left_out(robust)
        if self.signed and self.proper:
            scores -= self._log_mass_left_out(robust)
        if not clipping.applies(self):
            return scores
        swap, share = clipping.left_out(self, robust)
        floors = self.floors(robust).get(self.response_key)
        window, engine = self.window(self.response_key), self.settings.engine
        marginal = density_left_out(window, self.sample, robust, engine, floors)
        return safe_log(share) + jnp.where(swap, marginal, scores)
