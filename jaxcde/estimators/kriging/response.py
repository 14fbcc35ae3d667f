"""The scale of y on which an additive model with even noise fits it best."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.sample import Sample
from jaxcde.distributions.warp import Warp, arcsinh
from jaxcde.engine.arrays import within
from jaxcde.engine.linear import dot
from jaxcde.engine.shapes import PerRow
from jaxcde.estimators.kriging.additive import posterior_root
from jaxcde.estimators.kriging.terms import Terms

# Each candidate is a line and five bends, in sixths.
CANDIDATES = np.array(
    [np.bincount(c, minlength=6) / 6 for c in itertools.combinations_with_replacement(range(6), 6)]
)
PRIOR = 6.0 * (CANDIDATES[:, 0] == 1) + 3 * CANDIDATES[:, 0]  # In nats. A line has about half.
JUDGED_ROWS = 2048  # By which the candidates' slopes are judged.
TRIMMED = 0.03  # No more of the rows than this are outliers, on each side.
RIDGE = 3.0
REACH = 3.0  # Standard deviations beyond the other rows, at which an outlier stops pulling.


class ResponseScale(Warp):
    """The rows have a mean of 0 and a variance of 1 on it. Beyond them it goes on straight."""

    ends: Any = None  # The least y and the greatest.
    limits: Any = None  # Warped. Beyond these, an outlier pulls no further.
    usual_slope: Any = None

    def __call__(self, values: Array) -> Array:
        inside = within(values, *self.ends)
        return super().__call__(inside) + (values - inside) * self.slope(inside)

    def slope(self, values: Array) -> Array:
        return super().slope(within(values, *self.ends))

    def tame(self, values: Array) -> Array:
        return jnp.clip(self(values), *self.limits)


def choose_scale(sample: Sample, terms: Terms, basis: Array, weights: PerRow) -> ResponseScale:
    """The candidates' posterior mean. Their bends lie outside the data or at its middle."""
    y, count = sample.y.values[:, 0], sample.live.sum()
    ordered = jnp.where(np.arange(len(y)) < count, y[sample.ranking()], jnp.inf)
    trimmed = (TRIMMED * count).astype(int)
    low = jnp.minimum(2 * sample.y.fences[0, 0], ordered[trimmed])
    high = jnp.maximum(2 * sample.y.fences[1, 0], ordered[count - 1 - trimmed])
    weights *= (y >= low) & (y <= high)
    first, last, total = (ordered < low).sum(), (ordered <= high).sum() - 1, weights.sum()

    def quantiles(levels: Any) -> Array:
        return ordered[first + jnp.round(levels * (last - first)).astype(int)]

    least, lower, middle, upper, most = quantiles(np.array([0, 0.1, 0.5, 0.9, 1]))
    spans = [lower - least, middle - least, (upper - lower) / 4, most - middle, most - upper]
    # A heap at an end must not draw a bend onto itself.
    heap = jnp.stack(
        [lower == least, middle == least, upper == lower, most == middle, most == upper]
    )
    lengths = jnp.where(heap, 1, jnp.stack(spans)) / 2 + sample.y.ties.gap[0] + 1e-6
    places = jnp.stack([least, least, middle, most, most]) + np.array([-1, -1, 0, 1, 1]) * lengths

    inside = jnp.clip(y, low, high)
    curves = jnp.column_stack([inside, arcsinh((inside[:, None] - places) / lengths)])
    means = dot(weights, curves) / total
    products = dot((curves - means).T * weights, curves - means) / total
    sizes = jnp.sqrt(jnp.diag(products) + 1e-12)
    candidates = CANDIDATES / sizes

    ridge = RIDGE * jnp.maximum(1, 3 * terms.width**2 / total) * terms.groups().sum(1)
    root = posterior_root(dot(basis.T * weights, basis), ridge)
    explained = dot(root, dot(basis.T * weights, curves - means))
    residual = products - dot(explained.T, explained) / total
    noise = jnp.maximum((dot(candidates, residual) * candidates).sum(1), 1e-6)

    judged = quantiles((np.arange(JUDGED_ROWS) + 0.5) / JUDGED_ROWS)[:, None]
    slopes = jnp.hstack([jnp.ones_like(judged), jax.lax.rsqrt((judged - places) ** 2 + lengths**2)])
    likelihood = jnp.log(dot(slopes, candidates.T)).mean(0) - jnp.log(noise) / 2
    shares = dot(jax.nn.softmax(total * likelihood + PRIOR), candidates)
    unit = jnp.sqrt(dot(dot(shares, products), shares))
    scale = ResponseScale(
        shares[:1],
        shares[None, 1:],
        places[None],
        lengths[None],
        dot(shares, means),
        unit,
        ordered[jnp.stack([0, count - 1])],
    )
    limits = scale(jnp.stack([least, most])[:, None])[:, 0] + np.array([-REACH, REACH])
    return scale.replace(limits=limits, usual_slope=scale.slope(middle[None])[0])
