"""The estimator: its parameters for each fold, its densities, and the scores that tune it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.data.sample import Sample
from jaxcde.distributions.normals import Components, Normals
from jaxcde.engine.arrays import namespace, plain, to_device, to_host
from jaxcde.engine.dispatch import exact_rows
from jaxcde.engine.linear import dot
from jaxcde.engine.programs import program
from jaxcde.engine.pytree import static
from jaxcde.engine.shapes import Covariates, Data, PerRow, Row, Rows, Scalar
from jaxcde.estimators.kriging import mixture
from jaxcde.estimators.kriging.additive import Additive, fit_additive, grams, precisions
from jaxcde.estimators.kriging.mixture import Local, average, mix
from jaxcde.estimators.kriging.neighbours import (
    ANCHORS,
    FAR,
    Covariance,
    Metric,
    krige,
    nearest,
)
from jaxcde.estimators.kriging.relevance import relevance
from jaxcde.estimators.kriging.response import ResponseScale, choose_scale
from jaxcde.estimators.kriging.rows import (
    FOLDS,
    Arranged,
    arrange,
    features_of,
    fold_weights,
    folds_of,
)
from jaxcde.estimators.kriging.terms import (
    EFFECT,
    Expansion,
    Terms,
    expand,
    layout,
    terms_of,
)
from jaxcde.estimators.learned import Learned
from jaxcde.estimators.options import Options
from jaxcde.estimators.smoother import Bandwidth
from jaxcde.kernels.boundary import Reflected
from jaxcde.kernels.product import ProductKernel
from jaxcde.model import (
    MOST_LEARNED_ROWS,
    Densities,
    Model,
    SearchSpace,
    brief,
    each_row,
    printable,
)

MIXED = 16  # With more continuous columns, the bandwidth matrix is diagonal.
MIXING_RATE = 0.3  # An entry of it, for a parameter of 1.
STEEPEST = 12.0  # The log of the largest rate.
# The prior, in nats over the whole sample for a unit's square.
PULLS = {"views": 0.7, "mixing": 0.4, "covariance": 0.5}
MIXTURE_PULLS = {"settings": 0.4, "signals": 0.4, "blend": 0.4, "wide": 0.4}
COMMON_PULL, SPREAD_PULL = 0.3, 2.0  # On the mean of the log bandwidths, and on each about it.
# Beside the log score, the tuning follows that of a Student t at the centre and the scale.
STUDENT, STUDENT_FREEDOM, STUDENT_SCALE = 0.5, 8, 0.9
SHAPE_SHARE = 0.2  # The weight of the log score itself, in the tuning of a metric.
LEAST_RELEVANCE, CHANCE = 0.005, 4  # Of a covariate that is printed: in all, and times the rows.
LONGEST_TILE = 2**13


class Start(NamedTuple):
    """What the constructor works out from y. All but the `scale` is blind to each fold."""

    scale: ResponseScale
    precision: Float[Array, "folds 2 2*d"]
    spreads: Float[Array, "folds 2 d+1"]
    noise: Float[Array, " folds"]

    def log_lengths(self) -> Any:
        """A column starts the shorter, the more it moves the additive models. Then come those."""
        xp, (mean, size) = namespace(self), self.spreads.swapaxes(0, 1)
        d = mean.shape[1] - 1
        own = xp.sqrt(mean[:, :d] + 0.15 * size[:, :d]) + 0.08 * min(1, (10 / d) ** 0.5)
        rates = xp.hstack(
            [1.2 * own, xp.sqrt(mean[:, d:]) + 0.02, 0.3 * xp.sqrt(size[:, d:]) + 0.02]
        )
        return -xp.log(0.7 * rates / xp.sqrt((rates**2).sum(1, keepdims=True)))


class Fold(NamedTuple):
    """One fold's parameters and rows."""

    additive: Additive
    metric: Metric
    covariance: Covariance
    features: Float[Array, "n features"]
    norms: PerRow


class LocalKriging(Learned):
    terms: Terms
    start: Start
    additive: Additive | None = dataclasses.field(default=None, kw_only=True)  # Of a prepared copy.
    arranged: Arranged | None = dataclasses.field(default=None, kw_only=True)
    crossed: bool = static(default=False, kw_only=True)  # Whether it is a search's surrogate.

    incomplete = True
    folds = FOLDS

    @classmethod
    def basis_for(cls, sample: Sample, given: dict[str, Any]) -> dict[str, Any]:
        if not sample.y.scalar:
            raise ValueError("y must be one continuous column for this estimator. Use ensemble.")
        if "terms" in given:
            scale, *rest = given["start"]
            start = Start(ResponseScale(*scale), *rest)
            return {"terms": Terms(*given["terms"]), "start": start}
        terms, most = terms_of(sample), min(exact_rows(), MOST_LEARNED_ROWS)
        sample = sample.thinned(most) if len(sample) > most else sample
        start = _start(*to_device((sample.padded(True) if plain(sample) else sample, terms)))
        return {"terms": terms, "start": to_host(start)}

    @property
    def basis(self) -> dict[str, Any]:
        scale, *rest = to_host(self.start)
        start = (tuple(jax.tree.leaves(scale)), *rest)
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
        lines = int((layout(columns)[1] == 1).sum())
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
            mixture.blend(shape["mixture"], model.sample.distinct_size),
        )
        return to_device(shares / namespace(shares).maximum(shares.sum(), 1))

    def __repr__(self) -> str:
        head = Model.__repr__(self)
        if not printable(self):
            return head
        shares, names = np.asarray(self.relevance), self.sample.x.names("x")
        least = max(LEAST_RELEVANCE, CHANCE / to_host(self.sample).distinct_size)
        order = [k for k in np.argsort(-shares) if shares[k] >= least]
        listed = brief([f"{names[k]} {shares[k]:.0%}" for k in order]) or "none"
        return f"{head}\n  covariates that matter, by their share of the variance: {listed}"

    def neighbourhood(self) -> ProductKernel:
        """The rule of thumb in the column that matters most, and as much wider in the others."""
        lengths, x = self.log_lengths().mean(0)[:-2], self.keys()["x"]
        relative = jnp.exp(lengths.min() - lengths)
        rule = self.rule((relative**2).sum())
        return ProductKernel(x.kernels, x.param(rule / relative), x.block.values)

    def _additive(self) -> Additive:
        if self.additive is not None:
            return self.additive
        targets = self.start.scale.tame(self.sample.y.values)[:, 0]
        return fit_additive(
            self.terms, self.sample, fold_weights(self.sample), targets, self.start.precision
        )

    def _arranged(self, additive: Additive) -> Arranged:
        return self.arranged or arrange(self.sample, self.terms, self.start.scale, additive)

    def prepared(self) -> Self:
        additive, arranged = _prepare(self.replace(params=None, crossed=False))
        return self.replace(additive=additive, arranged=arranged)

    def _folds(self, additive: Additive, rows: Arranged) -> Fold:
        shape, (owners, views) = self.params["shape"], layout(self.sample.x.columns)
        params = self.log_lengths(), shape["views"], shape["mixing"], shape["covariance"]
        present = np.zeros(shape["views"].shape[1:], bool)
        present[owners, views] = True

        def one(params: Any, additive: Additive, features: Array) -> Fold:
            lengths, shares, mixing, covariance = params
            shares = jax.nn.log_softmax(jnp.where(present, 2 * shares, -1e3)) / 2
            logs = jnp.append(shares[owners, views] - lengths[owners], -lengths[-2:])
            spreads, noise = additive.spreads, additive.noise
            units = [
                np.ones((views != EFFECT).sum()),
                spreads[0, :-1] + 0.02 * noise,
                spreads[:, -1] + 0.03,
            ]
            rates = jnp.exp(jnp.minimum(logs, STEEPEST)) / jnp.concatenate(units)
            metric = Metric(rates, MIXING_RATE * mixing)
            return Fold(additive, metric, Covariance(*covariance), features, metric.norms(features))

        return jax.vmap(one)(params, additive, rows.features)

    def _local(self, fold: Fold, rows: Arranged, expansion: Expansion, weights: Array) -> Local:
        additive, here = (
            fold.additive,
            features_of(self.terms, expansion, fold.additive.coefficients),
        )
        squares = fold.metric.squares(here, fold.features, fold.norms)
        # The anchors' part of a gradient would double its cost, and tunes the metric no better.
        squares = lax.stop_gradient(squares) if self.crossed else squares
        chosen = nearest(jnp.where(weights > 0, -lax.stop_gradient(squares), -FAR))
        features, targets = fold.features[chosen], rows.targets[chosen]
        kriged = krige(
            fold.covariance,
            fold.metric(features - here),
            weights[chosen],
            jnp.clip(targets, *self.start.scale.limits),
            features[:, -2:],
            here[-2:],
            additive.noise,
            self.crossed,
        )
        squares = jnp.maximum(squares[:ANCHORS], 0)
        shares = weights[:ANCHORS] / (weights[:ANCHORS].sum() + 1e-12)
        apart = [(fold.features[:ANCHORS, k] - here[k]) ** 2 for k in (-2, -1)]
        return Local(
            kriged,
            targets,
            here[-2] - features[:, -2],
            [squares / (dot(shares, squares) + 1e-9), *apart],
            shares,
            here[-1],
            jnp.maximum(dot(dot(expansion.basis, additive.covariance), expansion.basis), 0),
            dot(expansion.doubt, additive.spreads[0, :-1] ** 2),
            additive.noise,
        )

    def _normals(self, components: Components) -> Normals:
        """No kernel is narrower than y's resolution at its median."""
        y, warp = self.for_y(self.settings.kernel, None), self.start.scale
        floor = (y.finest * y.block.ties.gap[0] * warp.usual_slope) ** 2 + 1e-10
        bounds = y.kernels[0] if isinstance(y.kernels[0], Reflected) else None
        return Normals(components._replace(variances=components.variances + floor), warp, bounds)

    def densities(self, robust: bool = False) -> Densities:
        sample, additive = self.sample, self._additive()
        rows, own = self._arranged(additive), folds_of(sample)
        folds, params = self._folds(additive, rows), self.params["shape"]["mixture"]

        def at(x: Covariates, row: Row | None = None, tied: bool = False) -> Normals:
            where = rows, expand(self.terms, sample.x.columns, x), rows.without(sample, row, robust)
            local = jax.vmap(lambda fold: self._local(fold, *where))(folds)
            each = jax.vmap(mix, (None, 0, None, None))(
                params, local, rows.nodes, sample.distinct_size
            )
            if row is None:
                return self._normals(average(each.components))
            return self._normals(jax.tree.map(lambda leaf: leaf[own[row]], each.components))

        return at

    def left_out(self, rows: Rows | None, robust: bool) -> Array:
        if self.crossed:
            return self._crossed_scores(rows, robust)

        def scorer(model: LocalKriging) -> Callable[[Row], Scalar]:
            at, sample = model.densities(robust), model.sample
            y = sample.untied() if robust else sample.y.values
            return lambda row: at(sample.x.with_gaps(row), row).log_density(y[row])

        return each_row(self, scorer, rows)

    def blind(self, rows: Rows) -> Array:
        """In a search, the row at position k goes to fold k mod `folds`. Is that blind to it?"""
        return folds_of(self.sample)[rows] == np.arange(len(rows)) % FOLDS

    def _crossed_scores(self, rows: Any, robust: bool) -> Array:
        """A row tunes the mixture if its fold is blind to it, and else that fold's metric."""
        sample, additive = self.sample, self._additive()
        arranged, y = self._arranged(additive), sample.untied() if robust else sample.y.values

        def score(fold: Fold, row: Row, blind: Array) -> Scalar:
            expansion = expand(self.terms, sample.x.columns, sample.x.with_gaps(row))
            local = self._local(fold, arranged, expansion, arranged.without(sample, row, robust))
            local = _scale_gradient(local, ~blind * FOLDS / (FOLDS - 1))
            params = _scale_gradient(self.params["shape"]["mixture"], blind * FOLDS * 1.0)
            components, centre, scale = mix(params, local, arranged.nodes, sample.distinct_size)
            value = self._normals(components).log_density(y[row])
            # Without this, a few near copies would draw the metric away from the mean.
            z = (self.start.scale(y[row])[0] - centre) / (STUDENT_SCALE * scale)
            student = -jnp.log(scale) - (STUDENT_FREEDOM + 1) / 2 * jnp.log1p(
                z * z / STUDENT_FREEDOM
            )
            followed = (
                jnp.where(blind, 1, SHAPE_SHARE) * jnp.maximum(value, -1e30) + STUDENT * student
            )
            return lax.stop_gradient(value) + (followed - lax.stop_gradient(followed))

        dealt = (a.reshape(-1, FOLDS).T for a in (rows, self.blind(rows)))
        return jax.vmap(jax.vmap(score, (None, 0, 0)))(
            self._folds(additive, arranged), *dealt
        ).T.ravel()

    def prior(self) -> Scalar:
        shape, moves = self.params["shape"], self.log_lengths() - self.start.log_lengths()
        common = moves.mean(1, keepdims=True)
        own = (
            COMMON_PULL * (common**2).sum()
            + SPREAD_PULL * (jnp.sqrt(1 + (moves - common) ** 2) - 1).sum()
        )
        own += sum(pull * (shape[key] ** 2).sum() for key, pull in PULLS.items())
        return own / FOLDS + sum(
            pull * (shape["mixture"][key] ** 2).sum() for key, pull in MIXTURE_PULLS.items()
        )

    def penalty(self) -> Scalar:
        return self.prior() / self.sample.distinct_size

    def search_space(self) -> SearchSpace:
        # A covariance's lengths do not shrink as the rows grow in number.
        reference = jax.tree.map(lambda _: 0.0, self.params)
        return (
            super()
            .search_space()
            ._replace(reference=reference, batch_surrogate=self.replace(crossed=True))
        )


def _scale_gradient(tree: Any, factor: Scalar) -> Any:
    return jax.tree.map(lambda a: lax.stop_gradient(a) + factor * (a - lax.stop_gradient(a)), tree)


@program()
def _start(sample: Sample, terms: Terms) -> Start:
    basis, weights = (
        expand(terms, sample.x.columns, sample.x.with_gaps()).basis,
        fold_weights(sample),
    )
    scale = choose_scale(sample, terms, basis, sample.probabilities * sample.distinct_size)
    targets = scale.tame(sample.y.values)[:, 0]
    each = jax.vmap(precisions, (None, None, 0, 0, None))
    return Start(scale, *each(terms, basis, grams(basis, weights), weights, targets))


@program()
def _prepare(model: LocalKriging) -> tuple[Additive, Arranged]:
    additive = model._additive()
    return additive, model._arranged(additive)


def local_kriging(x: Data, y: Data, **options: Unpack[Options]) -> LocalKriging:
    """An additive trend, kriging among the nearest rows, and kernels for what is left.

    It is the default of `fit` for one continuous response, and it takes missing covariates. Its
    parameters are tuned three times, each without a third of the rows, on which the spread and the
    shape are then learned. `bandwidths` has the keys "x" (the length over which each column
    changes the residuals: the longer, the less it matters) and "shape" (all else, without units).
    """
    return LocalKriging.on(LocalKriging.read(x, y, options), options)
