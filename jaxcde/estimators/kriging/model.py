"""The estimator: its parameters for each fold, its densities, and the scores that tune it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.data.block import FARTHEST
from jaxcde.data.sample import Sample
from jaxcde.distributions.normals import UNDERFLOW, Components, Normals
from jaxcde.engine.arrays import namespace, to_device, to_host
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import program
from jaxcde.engine.pytree import static
from jaxcde.engine.shapes import Covariates, Data, Response, Row, Rows, Scalar
from jaxcde.estimators.bandwidth import Bandwidth
from jaxcde.estimators.kriging import mixture, objective
from jaxcde.estimators.kriging.additive import Additive, fit_additive
from jaxcde.estimators.kriging.fold import Fold
from jaxcde.estimators.kriging.mixture import Local, average, mix
from jaxcde.estimators.kriging.neighbours import ANCHORS, Covariance
from jaxcde.estimators.kriging.relevance import relevance
from jaxcde.estimators.kriging.response import ResponseScale
from jaxcde.estimators.kriging.rows import (
    FOLDS,
    Arranged,
    arrange,
    fold_weights,
    responses,
)
from jaxcde.estimators.kriging.spans import NARROW, Pilot
from jaxcde.estimators.kriging.start import Start, start_for
from jaxcde.estimators.kriging.terms import RANK, Terms, expand, layout, terms_of
from jaxcde.estimators.learned import Learned
from jaxcde.estimators.options import Options
from jaxcde.kernels.boundary import Reflected
from jaxcde.kernels.product import ProductKernel
from jaxcde.model import Densities, SearchSpace, brief, each_row

MIXED = 16  # With more continuous columns, the bandwidth matrix is diagonal.
MAX_FEATURES = 2**30  # Of all rows together. Each takes 12 bytes.
LEAST_RELEVANCE, CHANCE = 0.005, 4  # Of a covariate that is printed: in all, and times the rows.
HEAP_WIDTH = 0.7  # Its kernels can be narrow at one y alone, so heaps are spread widely.
LONGEST_TILE = 2**13
STEPS, ROWS_A_STEP = (100, 300), 128  # A search takes more on more rows.


class LocalKriging(Learned):
    terms: Terms
    start: Start
    # Of a `prepared` copy:
    fitted: tuple[Additive, Arranged] | None = dataclasses.field(default=None, kw_only=True)
    crossed: bool = static(default=False, kw_only=True)  # Whether it is a search's surrogate.

    incomplete = takes_spans = True
    folds = FOLDS

    @classmethod
    def basis_for(cls, sample: Sample, given: dict[str, Any]) -> dict[str, Any]:
        if not sample.y.scalar:
            raise ValueError("y must be one continuous column for this estimator. Use ensemble.")
        if "terms" in given:
            scale, precision, spreads, noise, *pilot = given["start"]
            pilot = Pilot(*pilot) if pilot else None
            start = Start(ResponseScale(*scale), precision, spreads, noise, pilot)
            return {"terms": Terms(*given["terms"]), "start": start}
        if len(sample) * len(layout(sample.x.columns)[0]) > MAX_FEATURES:
            raise ValueError(
                f"x has {len(sample):,} rows by {sample.x.width:,} columns, which local_kriging, "
                "the default, would hold in over 12 GiB. Pass fewer rows or columns."
            )
        terms = terms_of(to_host(sample))
        return {"terms": terms, "start": start_for(sample, terms)}

    @property
    def basis(self) -> dict[str, Any]:
        scale, *rest = to_host(self.start)
        start = (tuple(jax.tree.leaves(scale)), *jax.tree.leaves(rest))
        return super().basis | {"terms": tuple(to_host(self.terms)), "start": start}

    @property
    def cost(self) -> int:
        """A matrix product needs many x at once, however many the rows."""
        return max(min(len(self.sample), LONGEST_TILE), len(self.sample) // 32, 2 * ANCHORS)

    def keys(self) -> dict[str, Bandwidth]:
        lengths = namespace(self.start).exp(self.start.log_lengths().mean(0)[:-2])
        return {"x": self.for_x(self.settings.kernel, lengths)._replace(finest=0)}

    def shape(self) -> dict[str, Any]:
        columns, starts = self.sample.x.columns, self.start.log_lengths()
        lines = int((layout(columns)[1] == RANK).sum())
        mixed = lines if 1 < lines <= MIXED else 0
        offsets = starts - starts.mean(0) * (np.arange(len(columns) + 2) < len(columns))
        return {
            # What each fold adds to the log bandwidths. As it has their name, `fixed` holds it too.
            "x": {"own": offsets, "common": np.zeros((FOLDS, 1))},
            "views": np.zeros((FOLDS, len(columns), 3)),
            "mixing": np.zeros((FOLDS, mixed, mixed)),
            "covariance": np.zeros((FOLDS, len(Covariance._fields))),
            "mixture": mixture.no_parameters(),
        }

    @property
    def _per_length(self) -> np.ndarray:
        """A category's parameter moves twice as far as the log of a length."""
        return np.array([2.0 if column.levels else 1.0 for column in self.sample.x.columns])

    def log_lengths(self) -> Float[Array, "folds d+2"]:
        """Of the columns, and of the additive mean and spread."""
        offsets, shared = self.params["shape"]["x"], self.params["x"] / self._per_length
        shared = lax.stop_gradient(shared) if self.crossed else shared
        return namespace(shared).pad(shared, (0, 2)) + offsets["own"] + offsets["common"]

    def in_units(self) -> dict[str, Any]:
        """With the folds' average as the bandwidth."""
        model = to_host(self)
        xp, lengths = namespace(model), model.log_lengths().astype(float)
        mean = xp.clip(lengths.mean(0)[:-2], -6, 5)
        offsets = {"own": lengths - xp.pad(mean, (0, 2)), "common": np.zeros((FOLDS, 1))}
        params = {"x": mean * self._per_length, "shape": model.params["shape"] | {"x": offsets}}
        return super(LocalKriging, model.replace(params=params)).in_units()

    @property
    def relevance(self) -> Float[Array, " d"]:
        """For each covariate, roughly the share of y's variance that it accounts for."""
        model = to_host(self)
        shape, start = model.params["shape"], model.start
        shares = relevance(
            start.spreads,
            start.noise,
            model.log_lengths(),
            Covariance(*shape["covariance"].T),
            mixture.blend(shape["mixture"], model.sample.distinct_size, start.noise.mean()),
        )
        return to_device(shares / namespace(shares).maximum(shares.sum(), 1))

    def details(self) -> list[str]:
        shares, names = np.asarray(self.relevance), self.sample.x.names("x")
        least = max(LEAST_RELEVANCE, CHANCE / to_host(self.sample).distinct_size)
        order = [k for k in np.argsort(-shares) if shares[k] >= least]
        listed = brief([f"{names[k]} {shares[k]:.0%}" for k in order]) or "none"
        return [f"covariates that matter, by their share of the variance: {listed}"]

    def neighbourhood(self) -> ProductKernel:
        """The rule of thumb in the column that matters most, and as much wider in the others."""
        lengths, x = self.log_lengths().mean(0)[:-2], self.keys()["x"]
        relative = jnp.exp(lengths.min() - lengths)
        rule = self.rule((relative**2).sum())
        return ProductKernel(x.kernels, x.param(rule / relative), x.block.values)

    def fit_rows(self) -> tuple[Additive, Arranged]:
        sample, terms, start = self.sample, self.terms, self.start
        y = responses(sample, terms, start.scale, start.pilot)
        weights = fold_weights(sample) * y.information
        additive = fit_additive(terms, sample, weights, y.targets, start.precision)
        return additive, arrange(sample, terms, start.scale, y, additive)

    def prepared(self) -> Self:
        return self.replace(fitted=_prepare(self.replace(params=None, crossed=False)))

    def _folds(self) -> tuple[Fold, Arranged]:
        additive, rows = self.fitted or self.fit_rows()
        shape = {key: self.params["shape"][key] for key in ("views", "mixing", "covariance")}
        each = jax.vmap(functools.partial(Fold.of, self.sample.x.columns))
        return each(self.log_lengths(), shape, additive, rows.features), rows

    def normals(self, components: Components) -> Normals:
        """No kernel is narrower than the step to which y was rounded, at its median."""
        y, warp = self.for_y(self.settings.kernel, None), self.start.scale
        ties, live = y.block.ties, self.sample.live
        step = ties.gap[0] * ((ties.resolution[:, 0] > 0) & live).sum() / live.sum()
        floor = (y.finest * step * warp.usual_slope) ** 2 + 1e-10
        bounds = y.kernels[0] if isinstance(y.kernels[0], Reflected) else None
        return Normals(components._replace(variances=components.variances + floor), warp, bounds)

    def densities(self, robust: bool = False) -> Densities:
        sample, (folds, rows), params = self.sample, self._folds(), self.params["shape"]["mixture"]
        own = sample.folds(FOLDS)

        def at(x: Covariates, row: Row | None = None, tied: bool = False) -> Normals:
            here = expand(self.terms, sample.x.columns, x)
            weights = rows.without(sample, row, robust)

            def components(local: Local) -> Components:
                return mix(params, local, rows.nodes, sample.distinct_size).components

            if row is None:
                each = jax.vmap(lambda f: components(f.at(self.terms, rows, here, weights, False)))
                return self.normals(average(each(folds)))
            views, k = jax.vmap(lambda fold: fold.view(self.terms, here))(folds), own[row]
            view = jax.tree.map(lambda leaf: lax.select_n(k, *leaf), views)
            local = view.local(lambda chosen: folds.features[k, chosen], rows, weights, False)
            return self.normals(components(local))

        return at

    def left_out(self, rows: Rows | None, robust: bool) -> Array:
        if self.crossed:
            return self._crossed_scores(rows, robust)

        def scorer(model: LocalKriging) -> Callable[[Row], Scalar]:
            at, sample = model.densities(robust), model.sample
            y = sample.scored(robust, HEAP_WIDTH)
            return lambda row: model._score(at(sample.x.with_gaps(row), row), y[row], row)

        return each_row(self, scorer, rows)

    def _score(self, density: Any, y: Response, row: Row) -> Scalar:
        """For a span, the log of its probability."""
        value, spans, pilot = density.log_density(y), self.sample.spans, self.start.pilot
        if pilot is None:
            return value
        width = spans[row, 1] - spans[row, 0]
        short = width * self.start.scale.slope(y)[0] < NARROW * pilot.noise
        value += jnp.log(jnp.where(width > 0, width, 1))
        return jnp.where(short, value, jnp.log(density.between(spans[row]) + UNDERFLOW))

    def blind(self, rows: Rows) -> Array:
        """In a search, the row at position k goes to fold k mod `folds`. Is that blind to it?"""
        return self.sample.folds(FOLDS)[rows] == np.arange(len(rows)) % FOLDS

    def _crossed_scores(self, rows: Any, robust: bool) -> Array:
        sample, (folds, arranged) = self.sample, self._folds()
        y = sample.scored(robust, HEAP_WIDTH)

        def score(fold: Fold, row: Row, blind: Array) -> Scalar:
            x = expand(self.terms, sample.x.columns, sample.x.with_gaps(row))
            local = fold.at(self.terms, arranged, x, arranged.without(sample, row, robust), True)
            inputs = objective.routed(self.params["shape"]["mixture"], local, blind)
            mixed = mix(*inputs, arranged.nodes, sample.distinct_size)
            value = self._score(self.normals(mixed.components), y[row], row)
            target = self.start.scale(y[row])[0] if sample.spans is None else None
            return objective.steered(value, mixed, target, blind)

        dealt = (a.reshape(-1, FOLDS).T for a in (rows, self.blind(rows)))
        return jax.vmap(jax.vmap(score, (None, 0, 0)))(folds, *dealt).T.ravel()

    def prior(self) -> Scalar:
        return objective.prior(self.params["shape"], self.log_lengths() - self.start.log_lengths())

    def penalty(self) -> Scalar:
        return self.prior() / self.sample.distinct_size

    def search_space(self) -> SearchSpace:
        # A covariance's lengths do not shrink as the rows grow in number.
        reference = jax.tree.map(lambda _: 0.0, self.params)
        sample, xp = self.sample, namespace(self)
        steps = xp.clip(sample.live.sum() // ROWS_A_STEP, *STEPS)
        if sample.spans is not None:  # Rows that only lie on one side or the other have no shape.
            steps //= 1 + ((abs(sample.spans).max(1) >= FARTHEST) | ~sample.live).all()
        crossed = self.replace(crossed=True)
        return (
            super()
            .search_space()
            ._replace(reference=reference, batch_surrogate=crossed, steps=steps)
        )


_prepare = program()(LocalKriging.fit_rows)


@usual_modes()
def local_kriging(x: Data, y: Data, **options: Unpack[Options]) -> LocalKriging:
    """An additive trend, kriging among the nearest rows, and kernels for what is left.

    It is the default of `fit` for one continuous response, and it takes missing covariates. Its
    parameters are tuned three times, each without a third of the rows, on which the spread and the
    shape are then learned. `bandwidths` has the keys "x" (the length over which each column
    changes the residuals: the longer, the less it matters) and "shape" (all else, without units).
    """
    return LocalKriging.recorded(LocalKriging.read(x, y, options), options)
