"""On the default's scale of y, Y = centre(x) + scale(x) e, where the law of e may change too."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.data.sample import Sample
from jaxcde.distributions.normal import Span
from jaxcde.engine.linear import dot
from jaxcde.engine.shapes import Covariates, PerRow, Scalar
from jaxcde.estimators.kriging.additive import fit_additive
from jaxcde.estimators.kriging.model import LocalKriging
from jaxcde.estimators.kriging.rows import fold_weights, responses
from jaxcde.estimators.kriging.spans import LEAST_INFORMATION, NARROW
from jaxcde.estimators.kriging.terms import expand
from jaxcde.inference.location_scale.basis import Basis
from jaxcde.inference.location_scale.ridge import Guard, Ridge, regress
from jaxcde.inference.location_scale.shape import Shape, gather

CENTRE, SCALE, SHAPE = Guard(1, 3, 0.4), Guard(1, 3, 0.15), Guard(1.5, 6, 0.015)
INFLATION = (1.25, 1.25, 1.0)  # A posterior is right on average over x, and not at each.
ROUNDS = 2  # Of the centre and the scale in turn.
SOFTENING = 2.5  # Standard deviations, about which a residual stops pulling harder.
LARGEST = 4.0  # Likewise, for its size.
USUAL_SIZE, SIZE_VARIANCE = (2 / np.pi) ** 0.5, 1 - 2 / np.pi  # Of a normal residual.
LEAST_SLOPE = 0.2
OPEN, FEWEST_CLOSED = 1e3, 0.1  # A span's length, and a share of the rows.
MOST_LEVERAGE = 0.9
ANCHORS, NEAREST, SURE = 2048, 4, 2.0  # Rows, their neighbours, and standard errors.
PROJECTIONS = 32  # The waves whose angles say which rows are neighbours.


class Local(NamedTuple):
    """The pilot at one x. The axis of length 3 holds the centre, the log scale and the shape."""

    place: Float[Array, " 2"]  # The first two.
    masses: Float[Array, " nodes"]
    errors: Float[Array, " 3"]  # For the shape, 1 over the root of the rows that it rests on.
    directions: Float[Array, "3 functions"]  # Unit vectors, whose products are correlations.


class Pilot(NamedTuple):
    basis: Basis
    fits: tuple[Ridge, Ridge, Ridge]
    shape: Shape
    missed: Scalar  # The share of the noise's variance that is a trend too fine for the basis.
    effects: Float[Array, " d"]  # The variance of each column's.

    def at(self, sample: Sample, x: Covariates) -> Local:
        here = expand(self.basis.terms, sample.x.columns, x)
        basis = self.basis(sample.x.columns, here)
        centre, log_scale, masses = (dot(basis, fit.coefficients) for fit in self.fits)
        roots = jnp.stack([dot(fit.root, basis) * fit.noise**0.5 for fit in self.fits])
        variances, masses = (roots * roots).sum(1), self.shape.smoothed(masses).clip(0)
        unknown = dot(here.doubt, self.effects) + self.missed * jnp.exp(2 * log_scale[0])
        return Local(
            jnp.append(centre, log_scale),
            masses / (masses.sum() + 1e-12),
            np.array(INFLATION) * jnp.sqrt(variances.at[0].add(unknown)),
            roots * lax.rsqrt(variances)[:, None],
        )


def fit_pilot(model: LocalKriging) -> Pilot:
    """It starts from the model's additive fit. Of what a search tunes, it takes only the metric."""
    sample, terms, start = model.sample, model.terms, model.start
    y, shares = responses(sample, terms, start.scale, start.pilot), sample.probabilities
    weights = fold_weights(sample) * y.information
    additive = fit_additive(terms, sample, weights, y.targets, start.precision)
    rows = expand(terms, sample.x.columns, sample.x.with_gaps())
    first = additive.coefficients.mean(0)
    centre, log_scale = dot(first, rows.basis.T)
    spans = start.scale(sample.y.values if sample.spans is None else sample.spans.reshape(-1, 1))
    spans = jnp.broadcast_to(spans.reshape(len(sample), -1), (len(sample), 2)).T
    if start.pilot is None:
        log_scale += jnp.log(additive.noise.mean())
    else:
        log_scale = 0 * log_scale + jnp.log(start.pilot.noise)

    misses = _pulls((spans - centre) / jnp.exp(log_scale))[0]
    lengths = model.log_lengths().mean(0)[:-2]
    basis = Basis.of(terms, sample.x.columns, rows, shares, first[0], misses, lengths)
    design, groups = basis(sample.x.columns, rows), basis.groups()
    count = sample.size / _design_effect(sample, jnp.stack([misses, abs(misses)], 1))

    def turn(state: Any, _: None) -> Any:
        centre, log_scale = state
        located, centre, apart, leverage = _centre(
            design, groups, sample, count, spans, centre, jnp.exp(log_scale)
        )
        scaled = _scale(design, groups, shares, count, apart, log_scale)
        return (centre, dot(design, scaled.coefficients[:, 0])), (located, scaled, apart, leverage)

    (_, log_scale), turns = lax.scan(turn, (centre, log_scale), length=ROUNDS)
    located, scaled, apart, leverage = jax.tree.map(lambda leaf: leaf[-1], turns)
    residuals = apart / jnp.exp(log_scale)
    shape, masses, scores = gather(sample, residuals, count, leverage)
    shaped = regress(design, shares * count, count, groups, SHAPE, lambda f: scores - f, 0 * scores)
    moments = dot(design.T * shares * count, masses)
    shaped = Ridge(dot(shaped.root.T, dot(shaped.root, moments)), shaped.root, jnp.ones(()))
    places = dot(rows.features, basis.frequencies[:, :PROJECTIONS])
    effects = (additive.spreads[:, 0, :-1] ** 2).mean(0)
    return Pilot(
        basis, (located, scaled, shaped), shape, _missed(sample, places, residuals), effects
    )


def _pulls(spans: Float[Array, "2 n"]) -> tuple[PerRow, PerRow]:
    """Each row's robust score for the centre, and its slope."""
    point = spans[1] - spans[0] < NARROW
    mean, information = Span.of(spans[0], spans[1], NARROW).moments()
    mean = jnp.where(point, spans[0], mean)
    damping = lax.rsqrt(1 + (mean / SOFTENING) ** 2)
    return mean * damping, jnp.where(point, 1, information.clip(LEAST_INFORMATION, 1))


def _centre(
    design: Array,
    groups: Array,
    sample: Sample,
    count: Scalar,
    spans: Array,
    start: PerRow,
    scale: PerRow,
) -> tuple[Ridge, PerRow, Float[Array, "2 n"], Scalar]:
    """Also its values at the rows, their spans less its values without them, and their leverage."""
    shares, information = sample.probabilities, _pulls((spans - start) / scale)[1]

    def steps(centre: Array) -> Array:
        pulls = _pulls((spans - centre[:, 0]) / scale)[0]
        slope = dot(shares, (1 - (pulls / SOFTENING) ** 2).clip(0) ** 1.5)
        return (pulls * scale / information / jnp.maximum(slope, LEAST_SLOPE))[:, None]

    # The additive mean would explain itself, and seem to be known.
    precision, groups = information / scale**2, groups[:, 1:]
    fit = regress(design, shares * count * precision, count, groups, CENTRE, steps, start[:, None])
    centre = dot(design, fit.coefficients[:, 0])
    leverage = (dot(design, fit.root.T) ** 2).sum(1) * shares * sample.size * precision
    leverage = leverage.clip(max=MOST_LEVERAGE)
    without = centre - leverage / (1 - leverage) * steps(centre[:, None])[:, 0]
    if sample.spans is not None:
        fit = fit._replace(noise=jnp.maximum(fit.noise, 1))
    return fit, centre, (spans - without) * jnp.sqrt(1 - leverage), dot(shares, leverage)


def _sizes(spans: Float[Array, "2 n"]) -> PerRow:
    """Of each residual, drawn in. That of a span is a normal's mean within it."""
    span = Span.of(spans[0], spans[1], NARROW)
    low, high = (jnp.sign(z) * -jnp.expm1(-z * z / 2) for z in (span.low, span.high))
    within = jnp.where(
        span.high < -1, abs(span.moments()[0]), (high - low) / span.mass * USUAL_SIZE / 2
    )
    sizes = jnp.where(spans[1] - spans[0] < NARROW, abs(spans[0]), within)
    return jnp.minimum(sizes, LARGEST)


def _scale(
    design: Array, groups: Array, shares: PerRow, count: Scalar, apart: Array, start: PerRow
) -> Ridge:
    # Rows that only lie on one side or the other cannot tell a scale from a centre.
    free = dot(shares, 1.0 * (apart[1] - apart[0] < OPEN)) > FEWEST_CLOSED

    def steps(log_scale: Array) -> Array:
        spans = apart / jnp.exp(log_scale[:, 0])
        sizes, points = _sizes(spans), dot(shares, 1.0 * (spans[1] - spans[0] < NARROW))
        slope = dot(shares, (sizes - dot(shares, sizes)) ** 2) / SIZE_VARIANCE
        slope = slope.clip(jnp.maximum(points, LEAST_SLOPE), 1)
        return free * (sizes / USUAL_SIZE - 1)[:, None] / slope

    return regress(design, shares * count, count, groups, SCALE, steps, start[:, None])


def _design_effect(sample: Sample, scores: Float[Array, "n k"]) -> Scalar:
    """How much the rows of a group move together."""
    if sample.groups is None:
        return jnp.ones(())
    terms = sample.probabilities[:, None] * (scores - dot(sample.probabilities, scores))
    together = jax.ops.segment_sum(terms, sample.units(), len(sample))
    return ((together**2).sum(0) / ((terms**2).sum(0) + 1e-30)).max().clip(1)


def _missed(sample: Sample, places: Array, residuals: Array) -> Scalar:
    """What is sure of the covariance of neighbours' residuals."""
    pulls = _pulls(residuals)[0]
    rows = sample.spaced(min(ANCHORS, len(sample)))
    unit = sample.units()
    norms = jnp.where(sample.live, (places**2).sum(1), np.inf)

    def nearby(row: Array) -> Scalar:
        closeness = jnp.where(unit == unit[row], -np.inf, 2 * dot(places, places[row]) - norms)
        return pulls[lax.top_k(closeness, min(NEAREST, len(sample)))[1]].mean()

    products = pulls[rows] * lax.map(nearby, rows, batch_size=64) * sample.live[rows]
    count = sample.live[rows].sum()
    return jnp.maximum(products.sum() - SURE * jnp.sqrt(2 * (products**2).sum()), 0) / count
