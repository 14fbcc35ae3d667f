"""From an estimator's formula to a proper, clipped density and its leave-one-out score."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jaxcde.data.sample import Sample
from jaxcde.distributions.corrections import TAIL, Clipped, Normalised, Positive
from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import domain_of
from jaxcde.distributions.mixture import Mixture
from jaxcde.engine.shapes import Covariates, Data, PerRow, Row, Rows, Scalar
from jaxcde.engine.term import Term, safe_log
from jaxcde.estimators import clipping
from jaxcde.estimators.options import assemble, read_sample, read_settings
from jaxcde.estimators.parts import as_recorded
from jaxcde.estimators.smoother import Smoother, own_fields
from jaxcde.kernels import HigherOrder
from jaxcde.model import Densities, DensityModel, each_row
from jaxcde.sums.exact import LeftOut

Floors = dict[str, Array]  # By key, the smallest parameters at which y is scored.
Formula = Callable[[Covariates, PerRow, Floors], Density]


class Estimator(Smoother, DensityModel):
    """The base of a conditional density estimator, with the bandwidths "x" and "y".

    A subclass gives `density`. It then has every query, loss and band, and it can be saved. Its
    own options are fields marked `static()`, and `shape` names any more parameters to be tuned.

    >>> import jaxcde as cde
    >>> class Sharpened(cde.Estimator):
    ...     power: float = cde.static(default=2.0)
    ...
    ...     def density(self, x, weights):
    ...         return self.mixture(self.kernel("x").weights(x, weights) ** self.power)
    >>> cde.fit([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 4, 6], Sharpened.build, power=1.5).power
    1.5
    """

    normalised_rows: ClassVar[int] = 96  # How many left-out densities the loss integrates.

    @property
    def normalised_cells(self) -> int:
        return 128

    @classmethod
    def build(cls, x: Data, y: Data, **options: Any) -> Self:
        """The constructor. It takes the class's own fields, and the `Options`."""
        fields = {name: options.pop(name) for name in own_fields(cls) if name in options}
        settings = read_settings(cls, options)

        def make(sample: Sample, options: Any) -> Estimator:
            return assemble(cls, sample, settings, options, **fields).checked()

        return as_recorded(cls, make, read_sample(x, y, options, settings), options)

    def density(self, x: Covariates, weights: PerRow) -> Density:
        """The density of y at one x, both standardised as `sample.x.values` and `sample.y.values`.

        The rows' `weights` sum to 1. A row whose weight is 0 must not count: it is left out, or it
        is padding.
        """
        raise NotImplementedError(
            f"{type(self).__name__} needs a method `density(self, x, weights)`."
        )

    def mixture(self, weights: PerRow) -> Density:
        """The kernels around the rows' y, with these weights, which need not sum to 1."""
        y = self.kernel(self.response_key)
        terms = Term(0.0, weights).normalised(y.mass())
        return Mixture(terms, y, domain_of(y, self.sample.live), self.signed)

    def formula(self) -> Formula:
        """`density`, for an estimator that can first do some work for all x."""

        def at(x: Covariates, weights: PerRow, floors: Floors) -> Density:
            widened = {key: jnp.maximum(self.params[key], floor) for key, floor in floors.items()}
            return self.replace(params=self.params | widened).density(x, weights)

        return at

    @property
    def signed(self) -> bool:
        """Whether the formula needs mending to be a density."""
        return self.settings.kernel.signed or self.settings.y_kernel.signed

    @property
    def proper(self) -> bool:
        return self.settings.form == "proper"

    def envelope(self) -> "Estimator":
        """A simpler estimator that is never negative, from which the proper form takes its tail."""
        return self.with_kernels(lambda k: k.parent if isinstance(k, HigherOrder) else k)

    def checked(self) -> Self:
        if self.signed and self.proper and self.sample.y.width > 1:
            raise ValueError(
                "This estimator is normalised numerically, which takes one column. "
                'For several, pass form="raw" or form="positive".'
            )
        return self

    def floors(self, rows: Row | Rows | None, robust: bool | None) -> Floors:
        """A tie is scored no finer than it was recorded."""
        keys = self.keys().items() if robust else ()
        return {key: b.row_floors(rows) for key, b in keys if b.block.ties.resolution is not None}

    def _positive(self) -> Callable[..., Any]:
        formula = self.formula()
        if not self.signed or self.settings.form == "raw":
            return formula
        if not self.proper:
            return lambda *where: Positive(formula(*where))
        envelope = self.envelope().formula()
        return lambda *where: Positive(formula(*where), envelope(*where))

    def densities(self, robust: bool = False) -> Densities:
        positive, y = self._positive(), self.kernel(self.response_key)

        def at(x: Covariates, row: Row | None = None, tied: bool = False) -> Density:
            weights, floors = self.sample.without(row, robust), self.floors(row, tied)
            local = positive(x, weights, floors)
            local = Normalised(local) if self.signed and self.proper else local
            if not self.clips:
                return local
            terms = Term(0.0, weights).normalised(y.mass())
            scored = y.widened(floors.get(self.response_key))
            overall = Mixture(terms, scored, domain_of(y, self.sample.live), False)
            return Clipped(local, overall, *clipping.at(self, x, weights))

        return at

    def formula_left_out(self, rows: Rows | None, robust: bool) -> Array:
        """Each row's log-density without it, before any numerical normaliser or clipping."""

        def scorer(model: Estimator) -> Callable[[Row], Scalar]:
            positive, sample = model._positive(), model.sample
            return lambda row: positive(
                sample.x.values[row], sample.without(row, robust), model.floors(row, robust)
            ).log_density(sample.y.values[row])

        return each_row(self, scorer, rows)

    def _log_mass_left_out(self, rows: Rows | None, robust: bool) -> Any:
        """The numerical normaliser of each left-out density.

        It is near 1 but at the edge of the data. So in a large sample it is taken at every outer
        row and at ever fewer inner ones, and interpolated between them.
        """
        searching = self.sample.histogram is not None or rows is not None
        if searching and self.large:
            return math.log1p(TAIL)  # It is all but that, and tables would take most of the time.

        def integrator(model: Estimator) -> Callable[[Row], Scalar]:
            positive, sample = model._positive(), model.sample
            return lambda row: jnp.log(
                positive(sample.x.values[row], sample.without(row, robust), {}).rough_mass(
                    self.normalised_cells
                )
            )

        sample = self.sample
        x, count = sample.x.values, sample.live.sum()
        radius = jnp.where(sample.live, (x * x).sum(1), -1)
        order = jnp.lexsort((sample.y.values[:, 0], x.sum(1), -radius))
        steps = jnp.arange(min(self.normalised_rows, len(sample)))
        spread = ((count - 1) * (steps / (self.normalised_rows - 1)) ** 3).astype(int)
        ranks = jnp.minimum(jnp.maximum(steps, spread), count - 1)
        masses = each_row(self, integrator, order[ranks])
        by_rank = jnp.interp(jnp.arange(len(x)) * 1.0, ranks * 1.0, masses)
        return jnp.zeros(len(x)).at[order].set(by_rank)[slice(None) if rows is None else rows]

    def left_out(self, rows: Rows | None, robust: bool) -> Array:
        scores = self.formula_left_out(rows, robust)
        if self.signed and self.proper:
            scores -= self._log_mass_left_out(rows, robust)
        if not self.clips:
            return scores
        sums = LeftOut(self.sample, rows, robust, self.settings.engine)
        swap, share = clipping.left_out(self, sums)
        floors = self.floors(rows, robust).get(self.response_key)
        overall = sums.log_density(self.kernel(self.response_key), floors, True)
        return safe_log(share) + jnp.where(swap, overall, scores)
