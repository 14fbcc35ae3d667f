"""The scale of y on which an additive model with even noise fits it best."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcde.data.sample import Sample
from jaxcde.distributions.warp import Warp, arcsinh
from jaxcde.engine.arrays import within
from jaxcde.engine.linear import dot
from jaxcde.engine.shapes import PerRow, Scalar
from jaxcde.estimators.kriging.additive import posterior_root
from jaxcde.estimators.kriging.spans import Pilot, fit_pilot
from jaxcde.estimators.kriging.terms import LINE, Terms

SIDES = (-1, -1, 0, 1, 1)  # Of the rows, on which each bend lies.
INNER = (
    0,
    0.02,
    0.1,
    0.25,
    0.5,
    0.75,
    0.9,
    0.98,
    1,
)  # Quantiles of the seen rows. All but the ends get a bend.
UNLIKELY = 0.01  # Beside the likeliest candidate.
PARTS = 6  # A candidate shares so many among a line and the bends.
LINE_BONUS, LINE_PRIOR = 6.0, 3.0  # In nats: for a pure line, and for its share in any.
HEAP, FEWEST = 8, 10  # A tie wider than so many gaps is left aside, if so many rows remain.
JUDGED_ROWS = 2048  # By which the candidates' slopes are judged.
TRIMMED = 0.03  # No more of the rows than this are outliers, on each side.
RIDGE = 3.0
REACH = 3.0  # Standard deviations beyond the other rows, at which an outlier stops pulling.


class ResponseScale(Warp):
    """The rows have a mean of 0 and a variance of 1 on it. Beyond them it goes on straight."""

    ends: Any = None  # The least y and the greatest.
    limits: Any = None  # Warped. Beyond these, an outlier pulls no further.
    usual_slope: Any = None
    curvature: Any = None  # How fast the log of the slope falls with the warped y.

    def _inside(self, values: Array) -> tuple[Array, Array, Array]:
        """The values drawn in smoothly, the slope of that, and the slope at the nearer end."""
        end, length = within(values, *self.ends), self.lengths.min() / 2
        turn = jnp.tanh((values - end) / length)
        return end + length * turn, 1 - turn**2, super().slope(end)

    def __call__(self, values: Array) -> Array:
        inside, _, straight = self._inside(values)
        return super().__call__(inside) + (values - inside) * straight

    def slope(self, values: Array) -> Array:
        inside, share, straight = self._inside(values)
        return share * super().slope(inside) + (1 - share) * straight

    def tame(self, values: Array) -> Array:
        return jnp.clip(self(values), *self.limits)


def _mixes() -> np.ndarray:
    curves = len(SIDES) + 1
    choices = itertools.combinations_with_replacement(range(curves), PARTS)
    return np.array([np.bincount(choice, minlength=curves) for choice in choices]) / PARTS


def _bends(ordered: Array, count: Array, gap: Scalar) -> tuple[Array, Array]:
    """Places and lengths: two bends under the rows, one at their middle and two above them."""
    least, lower, middle, upper, most = _quantiles(ordered, count, np.array([0, 0.1, 0.5, 0.9, 1]))
    spans = jnp.stack(
        [lower - least, middle - least, (upper - lower) / 4, most - middle, most - upper]
    )
    lengths = jnp.where(spans > 0, spans, 1) / 2 + gap + 1e-6
    return jnp.stack([least, least, middle, most, most]) + np.array(SIDES) * lengths, lengths


def _quantiles(ordered: Array, count: Array, levels: np.ndarray) -> Array:
    return ordered[jnp.round(levels * (count - 1)).astype(int)]


def _usual_range(sample: Sample) -> tuple[Array, Array]:
    """The least y and the greatest, and the same of the rows that are not outliers."""
    y, count = sample.y.values[sample.ranking(), 0], sample.live.sum()
    least, lower, upper, most = _quantiles(y, count, np.array([0, TRIMMED, 1 - TRIMMED, 1]))
    low, high = 2 * sample.y.fences[:, 0]
    usual = (
        (np.arange(len(y)) < count)
        & (y >= jnp.minimum(low, lower))
        & (y <= jnp.maximum(high, upper))
    )
    inner = y.min(where=usual, initial=jnp.inf), y.max(where=usual, initial=-jnp.inf)
    return jnp.stack([least, most]), jnp.stack(inner)


def choose_scale(
    sample: Sample, terms: Terms, basis: Array, weights: PerRow
) -> tuple[ResponseScale, Pilot | None]:
    """The posterior mean of the candidates, or with spans the pilot's."""
    y, ties, (ends, usual) = sample.y.values[:, 0], sample.y.ties, _usual_range(sample)
    everyone = weights * (y >= usual[0]) * (y <= usual[1])
    # A heap would draw a bend onto itself.
    weights = everyone * (ties.resolution[:, 0] <= HEAP * ties.gap[0])
    weights = jnp.where((weights > 0).sum() < FEWEST, everyone, weights)
    if sample.spans is not None:  # A heap of censored rows is no point.
        weights = jnp.where(jnp.diff(sample.spans)[:, 0] > 0, everyone, weights)
    ordered = jnp.sort(jnp.where(weights > 0, y, jnp.inf))
    count = (weights > 0).sum()
    total = weights.sum()
    places, lengths = _bends(ordered, count, ties.gap[0])

    if sample.sides:  # A hazard may rise and fall, which takes bends among the seen rows too.
        seen = (weights > 0) & (sample.censored == 0)
        marks = _quantiles(jnp.sort(jnp.where(seen, y, jnp.inf)), seen.sum(), np.array(INNER))
        places = jnp.append(places, marks[1:-1])
        lengths = jnp.append(lengths, (marks[2:] - marks[:-2]) / 4 + ties.gap[0] + 1e-3)
    inside = within(y, *usual)
    curves = jnp.column_stack([inside, arcsinh((inside[:, None] - places) / lengths)])
    mean = dot(weights, curves) / total
    # A few lines are nearly free. Where noise is slight, a bend would else win by shrinking them.
    ridge = (
        RIDGE * jnp.maximum(terms.kind != LINE, 3 * terms.width**2 / total) * terms.groups().sum(1)
    )
    root = posterior_root(dot(basis.T * weights, basis), ridge)
    judged = _quantiles(ordered, count, (np.arange(JUDGED_ROWS) + 0.5) / JUDGED_ROWS)[:, None]
    slopes, everyone, pilot = _slopes(judged, places, lengths), everyone / everyone.sum(), None

    def mixed(shares: Array) -> ResponseScale:
        bends = (part[None] for part in (shares[1:], places, lengths))
        return ResponseScale(shares[:1], *bends, 0.0, 1.0, ends)  # type: ignore[call-arg]

    if sample.spans is None:
        # Kernels are mirrored at a bound. Where y fills its support, a bend would pile them up.
        filled = (abs(sample.y.bounds[:, 0] - usual) < lengths[np.array([0, -1])]).all()
        shares = _posterior_shares(curves - mean, slopes, basis, root, weights, filled)
        warped, spread = dot(curves, shares), 0
    else:
        each = jax.vmap(lambda unit: mixed(unit)(sample.spans.T[..., None])[..., 0], 0, -1)
        own = each(jnp.eye(len(mean))) - mean, _slopes(inside[:, None], places, lengths)
        shares, coefficients = fit_pilot(*own, curves - mean, basis, root, ridge, weights)
        coefficients = coefficients.at[0].add(dot(mean, shares))  # The constant is the first term.
        warped, spread = dot(basis, coefficients), 1
    zero = dot(everyone, warped)
    unit = jnp.sqrt(dot(everyone, (warped - zero) ** 2) + spread + 1e-12)
    reached = jnp.where(everyone > 0, jnp.stack([warped, dot(curves, shares)]), zero)
    limits = (jnp.stack([reached.min(), reached.max()]) - zero) / unit + np.array([-REACH, REACH])
    if sample.spans is not None:
        pilot = Pilot(coefficients.at[0].add(-zero) / unit, 1 / unit)
    quartiles = np.array([1, 2, 3]) * JUDGED_ROWS // 4
    lower, slope, upper = dot(slopes[quartiles], shares) / unit
    falling = jnp.log(lower / upper) / (jnp.ptp(judged[quartiles]) + 1e-9)
    curvature = (falling + (0 if sample.curvature is None else sample.curvature)) / slope
    scale = mixed(shares).replace(zero=zero, unit=unit, limits=limits)
    return scale.replace(usual_slope=slope, curvature=curvature), pilot


def _slopes(points: Array, places: Array, lengths: Array) -> Array:
    return jnp.hstack([jnp.ones_like(points), lax.rsqrt((points - places) ** 2 + lengths**2)])


def _posterior_shares(
    centred: Array, slopes: Array, basis: Array, root: Array, weights: PerRow, filled: Array
) -> Array:
    total, mixes = weights.sum(), _mixes()
    products = dot(centred.T * weights, centred) / total
    candidates = mixes * lax.rsqrt(jnp.diag(products) + 1e-12)
    explained = dot(root, dot(basis.T * weights, centred))
    residual = products - dot(explained.T, explained) / total
    noise = jnp.maximum((dot(candidates, residual) * candidates).sum(1), 1e-6)
    likelihood = jnp.log(dot(slopes, candidates.T)).mean(0) - jnp.log(noise) / 2
    prior = LINE_BONUS * (mixes[:, 0] == 1) + LINE_PRIOR * mixes[:, 0]
    prior = jnp.where(filled & (mixes[:, 1:] @ np.abs(SIDES) > 0), -jnp.inf, prior)
    # A trace of a bend would be more than an additive model could undo, where noise is slight.
    chances = jax.nn.softmax(total * likelihood + prior)
    chances = jnp.maximum(chances - UNLIKELY * chances.max(), 0)
    return dot(chances / chances.sum(), candidates)
