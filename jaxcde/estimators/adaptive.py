"""Response kernels that follow a trend, and that are as wide as the local spread calls for."""

from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import within
from jaxcde.engine.linear import dot
from jaxcde.kernels.boundary import Reflected
from jaxcde.laws.base import Law
from jaxcde.laws.normals import Normals
from jaxcde.laws.warp import Knots, Warp, knots_of, neutral
from jaxcde.smoothing.learned import Learned, assemble_learned, read_learned
from jaxcde.smoothing.metric import owners
from jaxcde.smoothing.options import Options
from jaxcde.smoothing.smoother import Axis

# Of a point, its features and the row left out: the trend there, and every row's residual.
Trend = Callable[[Array, Array, Array | None], tuple[Array, Array]]
TYPICAL = 0.1  # The local variance at which the bandwidth "y" is a kernel's width.


class AdaptiveKernel(Learned):
    y_knots: Knots

    def axes(self) -> dict[str, Axis]:
        kernel = self.settings.kernel
        return {
            "x": self.x_axis(kernel, self.rule(self.sample.x.width)),
            "y": self.y_axis(kernel, 0.15),
        }

    def shape(self) -> dict[str, np.ndarray]:
        slopes = np.zeros(len(owners(self.sample.x)))
        return super().shape() | {
            "y_warp": neutral(self.y_knots),
            "slopes": slopes,
            "kernels": np.zeros(7),
            "stray": np.zeros(2),
        }

    def trend(self, features: Array, targets: Array) -> Trend:
        """What remains of the targets' trend once a plane is taken out. Here, nothing."""
        return lambda *_: (jnp.zeros(()), targets)

    def laws(self, robust: bool = False) -> Callable[..., Law]:
        sample, shape, features, axis = (
            self.sample,
            self.params["shape"],
            self.features(),
            self.axes()["y"],
        )
        rows, y, warp = (
            features(sample.x.values),
            sample.y.values,
            Warp(shape["y_warp"], self.y_knots),
        )
        # An outlier keeps its own kernel, but moves the trend and the spread only so far.
        tame = warp(jnp.clip(y, *2 * sample.y.fences))[:, 0]
        excess, slopes = warp(y)[:, 0] - tame, shape["slopes"] / 2
        weigh, trend = self.weigher(rows), self.trend(rows, tame - dot(rows, slopes))
        bounds = axis.kernels[0] if isinstance(axis.kernels[0], Reflected) else None
        knobs = shape["kernels"] + np.array([0.5, 1.5, 2, -2, -2, 1, 4])
        keep, power = 1.1 * jax.nn.sigmoid(knobs[:2])  # c and γ, which may pass 1.
        follow = jax.nn.sigmoid(knobs[2])  # How much of the residuals' local mean joins the trend.
        stretch, *factors = jnp.exp(knobs[4:])  # α, and the wide normals' variances over σ².
        # The shares of those two, and of one as wide as all of y, for rows that x says nothing of.
        tails = jax.nn.sigmoid(jnp.append(knobs[3], shape["stray"] - 4)) * np.array([0.7, 0.2, 0.1])
        steepness = warp.slope(y)[:, 0]

        def law(x: Array, row: Array | None = None, tied: bool = False) -> Law:
            here = features(x)
            shares = weigh(x, here, sample.without(row, robust)).shares().value()
            level, residuals = trend(x, here, row)
            drift = (shares * residuals).sum()
            centre, residuals = level + dot(here, slopes) + follow * drift, residuals - drift
            spread = (shares * residuals**2).sum() + 1e-8
            residuals += excess
            variances = jnp.exp(
                2 * self.params["y"] + power * jnp.log((spread + stretch * residuals**2) / TYPICAL)
            )
            # No kernel is narrower than y's resolution, wherever it lands on the warped scale.
            local = (shares * steepness).sum()
            floor = (axis.finest[0] * local) ** 2 + 1e-9
            return Normals(
                (shares * (1 - tails.sum()), centre + keep * residuals, variances + floor),
                (
                    tails,
                    jnp.stack([centre, centre, 0]),
                    jnp.stack([*(f * spread + floor for f in factors), 4]),
                ),
                warp,
                bounds,
            )

        return law

    def scored(self, robust: bool) -> Array:
        """Ties are spread over their grain, or the warp would learn to peak on them."""
        y = self.sample.y
        if not robust:
            return y.values
        places = (
            jnp.zeros(len(y.values)).at[self.sample.ranking()].set(jnp.arange(len(y.values)) % 233)
        )
        offsets = (places[:, None] * 144 % 233 + 0.5) / 233 - 0.5  # Evenly, by Fibonacci's ratio.
        # A heap among finer values is partly real, so it keeps a broad peak.
        widths = jnp.clip(y.ties.gap, 0.4 * y.ties.grain, y.ties.grain)
        return within(y.values + offsets * widths, *y.bounds)

    def prior(self) -> Array:
        return super().prior() + 2 * (self.params["y"][0] - np.log(0.15)) ** 2


def y_knots(sample: Sample) -> Knots:
    if [column.continuous for column in sample.y.columns] != [True]:
        raise ValueError("y must be one continuous column for this estimator. Use full_bandwidth.")
    return knots_of(sample.y, sample.live, [0, 0.2, 0.5, 0.8, 1])


def adaptive_kernel(x: Any, y: Any, **options: Unpack[Options]) -> AdaptiveKernel:
    """`full_bandwidth`'s row weights, with normal kernels that adapt, on a learned scale of y.

    With rᵢ the residuals from a plane and σ² their local variance, kernel i sits at the trend plus
    c rᵢ, and its variance is h² ((σ² + α rᵢ²)/0.1)^γ. Three wide normals take a small share.
    `bandwidths` has the keys "x", "y" (h) and "shape" (all else, without units).
    """
    sample = read_learned(x, y, options)
    return assemble_learned(AdaptiveKernel, sample, options, y_knots=y_knots(sample))
