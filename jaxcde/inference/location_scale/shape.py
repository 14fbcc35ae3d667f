"""The distribution of the standardised residuals, as masses on a grid."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.data.sample import Sample
from jaxcde.engine.linear import dot
from jaxcde.engine.shapes import Scalar

NODES = 128
BEND, LEAST_REACH, MARGIN, FARTHEST = 1.5, 3.0, 1.3, 1e3  # The grid is even in asinh(e / BEND).
WIDTHS = tuple(np.geomspace(0.7, 10, 12).tolist())  # Of the kernels that are tried, in cells.
KERNEL_BLUR = 0.5  # Of its width.
SPAN_WIDTH, SPAN_STEPS = 2.0, 12  # Of smoothed expectation maximisation.
DEGREES = 5  # Of the polynomials of a residual's rank that show whether the shape changes.

PerNode = Float[Array, " nodes"]


class Shape(NamedTuple):
    nodes: PerNode
    cells: PerNode  # Their lengths.
    width: Scalar  # In cells.
    blur: Scalar  # Likewise: what the centre's errors and the kernel may still hide.
    # Where some rows are only spans, the share of the information that is left at each node.
    resolved: PerNode
    spread: PerNode  # The root of G (1 − G), where G is the cdf.

    def smoothed(self, masses: Float[Array, "*m nodes"]) -> Float[Array, "*m nodes"]:
        """Twice, which cancels the leading bias."""
        once = dot(masses, _kernel(self.width))
        return 2 * once - dot(once, _kernel(self.width))

    def bias(self, masses: PerNode) -> PerNode:
        """What they would lose to as much blur again."""
        return dot(masses, _kernel(self.blur)) - masses


def _kernel(width: Scalar | float) -> Float[Array, "nodes nodes"]:
    heights = jnp.exp(-(((np.arange(NODES) - np.arange(NODES)[:, None]) / width) ** 2) / 2)
    return heights / heights[NODES // 2].sum()


def gather(
    sample: Sample, spans: Float[Array, "2 n"], count: Scalar, leverage: Scalar
) -> tuple[Shape, Float[Array, "n nodes"], Float[Array, "n degrees"]]:
    """Also each row's masses on the nodes, and polynomials of its rank with a variance of 1."""
    shares, known = sample.probabilities, (abs(spans) < FARTHEST) & sample.live
    low, high = (
        side * jnp.arcsinh(MARGIN * (side * spans).max(where=known, initial=LEAST_REACH) / BEND)
        for side in (-1, 1)
    )
    nodes = BEND * jnp.sinh(jnp.linspace(low, high, NODES))
    places = ((jnp.arcsinh(spans / BEND) - low) / (high - low)).clip(0, 1) * (NODES - 1)
    slack = jnp.maximum(1 - (places[1] - places[0]), 0) / 2  # A point covers one cell.
    first, last = (places[0] - slack)[:, None], (places[1] + slack)[:, None]
    steps, cells = np.arange(NODES), jnp.asarray(jnp.gradient(nodes))
    masses = (jnp.minimum(last, steps + 0.5) - jnp.maximum(first, steps - 0.5)).clip(0)
    if sample.spans is not None:
        masses = _imputed(masses, shares, jnp.exp(-nodes * nodes / 2) * cells)
    pooled = dot(shares, masses)
    ranks = pooled.cumsum() - pooled / 2
    scores = dot(masses, jnp.cos(np.pi * ranks[:, None] * np.arange(1, DEGREES + 1)))
    scores -= dot(shares, scores)
    scores *= lax.rsqrt(dot(shares, scores**2) + 1e-6)
    spread = jnp.sqrt((ranks * (1 - ranks)).clip(1e-6))
    width = _width(masses, shares, count)
    blur = jnp.hypot(KERNEL_BLUR * width, jnp.sqrt(leverage) / jnp.diff(nodes).min())
    shape = Shape(nodes, cells, width, blur, _resolved(sample, masses, count), spread)
    return shape, masses, scores


def _imputed(overlaps: Array, shares: Array, start: PerNode) -> Array:
    """Each span's mass, spread as that of all the rows is: Turnbull's estimate, smoothed."""

    def step(_: Array, pooled: PerNode) -> PerNode:
        pulls = dot(shares / dot(overlaps, pooled), overlaps)
        return dot(pooled * pulls, _kernel(SPAN_WIDTH)) + 1e-12

    masses = overlaps * lax.fori_loop(0, SPAN_STEPS, step, start + 1e-12)
    return masses / masses.sum(1, keepdims=True)


def _width(masses: Array, shares: Array, count: Scalar) -> Scalar:
    """By least-squares cross-validation."""
    pooled, own = dot(shares, masses), dot(masses.T * shares, masses) / count

    def loss(width: Scalar) -> Scalar:
        kernel = _kernel(width)
        smooth = dot(pooled, kernel)
        return dot(smooth, smooth - 2 * pooled) + 2 * (own * kernel).sum()

    return jnp.array(WIDTHS)[jax.vmap(loss)(jnp.array(WIDTHS)).argmin()]


def _resolved(sample: Sample, masses: Array, count: Scalar) -> PerNode:
    if sample.spans is None:
        return jnp.ones(NODES)
    shares, below = sample.probabilities, masses.cumsum(1).clip(0, 1)
    cdf, trace = dot(shares, below), 1 / count
    resolved = 1 - dot(shares, below * (1 - below)) / (cdf * (1 - cdf) + trace)
    for side in sample.sides:  # Of the rows beyond a node, those still followed there.
        beyond = 1 - below if side > 0 else below
        lost = (sample.censored == side)[:, None] * beyond * (beyond < 1 - 1e-4)
        resolved *= 1 - dot(shares, lost) / (dot(shares, beyond) + trace)
    return jnp.maximum(resolved, trace)
