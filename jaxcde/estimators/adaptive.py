"""Response kernels that follow a trend, and that are as wide as the local spread calls for."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.sample import Sample
from jaxcde.distributions.normals import Components, Normals
from jaxcde.distributions.warp import Knots, Warp, knots_of, neutral
from jaxcde.engine.linear import dot
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import program
from jaxcde.engine.shapes import Covariates, Data, PerRow, Row, Rows, Scalar
from jaxcde.estimators.bandwidth import Bandwidth
from jaxcde.estimators.learned import USUAL_PULL, LearnedWeights, Space
from jaxcde.estimators.metric import features, owners
from jaxcde.estimators.options import Options
from jaxcde.kernels.boundary import Reflected
from jaxcde.model import Densities, each_row

# Of a point, its features and the row left out: the trend there, and every row's residual.
Trend = Callable[[Covariates, Array, Row | None], tuple[Scalar, PerRow]]
Y_KNOTS = [0, 0.2, 0.5, 0.8, 1]
START = 0.15  # Of the bandwidth "y", in standard deviations.
TYPICAL = 0.1  # The local variance at which that bandwidth is a kernel's width.
SLOPE_RATE = 0.5  # The plane's slope, for a parameter of 1.
OVERALL_VARIANCE = 4.0  # Of the widest normal, which is for rows that x says nothing of.
HEAP_WIDTH = 0.4


class KernelShape(NamedTuple):
    """What `shape["kernels"]` and `shape["stray"]` stand for."""

    keep: Any  # c: how much of its residual a kernel keeps.
    power: Any  # γ
    follow: Any  # How much of the residuals' local mean joins the trend.
    wide_weight: Any
    stretch: Any  # α
    wide: Any  # The variances of two wide normals, over σ².
    wider: Any
    wider_weight: Any
    overall_weight: Any

    @classmethod
    def of(cls, shape: dict[str, Array]) -> "KernelShape":
        raw = jnp.append(shape["kernels"], shape["stray"]) + np.array(OFFSETS)
        most = np.array(CEILINGS)
        return cls(*jnp.where(most > 0, most * jax.nn.sigmoid(raw), jnp.exp(raw)))


OFFSETS = KernelShape(0.5, 1.5, 2, -2, -2, 1, 4, -4, -4)
CEILINGS = KernelShape(1.1, 1.1, 1, 0.7, 0, 0, 0, 0.2, 0.1)  # With none, it is an exponential.


class Common(NamedTuple):
    """What the densities at all x share."""

    space: Space
    warp: Warp  # Of y.
    shape: KernelShape
    excess: PerRow  # What an outlier lost when it was drawn in.
    steepness: PerRow  # Of the warp.
    fit: Any  # Of the trend.


class AdaptiveKernel(LearnedWeights):
    y_knots: Knots
    common: Common | None = dataclasses.field(default=None, kw_only=True)  # Of a `prepared` copy.

    @classmethod
    def basis_for(cls, sample: Sample, given: dict[str, Any]) -> dict[str, Any]:
        if not sample.y.scalar:
            raise ValueError(
                "y must be one continuous column for this estimator. Use full_bandwidth."
            )
        knots = knots_of(sample.y, sample.live, Y_KNOTS, given.get("y_knots"))
        return super().basis_for(sample, given) | {"y_knots": knots}

    @property
    def basis(self) -> dict[str, Any]:
        return super().basis | {"y_knots": np.array(self.y_knots)}

    def keys(self) -> dict[str, Bandwidth]:
        kernel = self.settings.kernel
        return {
            "x": self.for_x(kernel, self.rule(self.sample.x.width)),
            "y": self.for_y(kernel, START),
        }

    def shape(self) -> dict[str, Any]:
        sizes = {"slopes": len(owners(self.sample.x)), "kernels": 7, "stray": 2}
        return super().shape() | {"y_warp": neutral(self.y_knots)} | jax.tree.map(np.zeros, sizes)

    def fit_trend(self, space: Space, targets: PerRow) -> Any:
        """What remains of the targets' trend once a plane is taken out. Here, nothing."""
        return targets

    def lean(self, fit: Any) -> Any:
        """The part of a fit that is worth its memory between queries."""
        return fit

    def trend(self, space: Space, fit: Any) -> Trend:
        return lambda *_: (jnp.zeros(()), fit)

    def plane(self, features: Array) -> Array:
        return dot(features, SLOPE_RATE * self.params["shape"]["slopes"])

    def work_out(self) -> Common:
        y, shape, space = self.sample.y, self.params["shape"], self.space()
        warp = Warp.of(shape["y_warp"], self.y_knots)
        # An outlier keeps its own kernel, but moves the trend and the spread only so far.
        tame, whole = warp(jnp.stack([jnp.clip(y.values, *2 * y.fences), y.values]))[..., 0]
        fit = self.fit_trend(space, tame - self.plane(space.rows))
        return Common(
            space, warp, KernelShape.of(shape), whole - tame, warp.slope(y.values)[:, 0], fit
        )

    def prepared(self) -> Self:
        return self.replace(common=_work_out(self))

    def densities(self, robust: bool = False) -> Densities:
        sample, y = self.sample, self.keys()["y"]
        space, warp, shape, excess, steepness, fit = self.common or self.work_out()
        trend = self.trend(space, fit)
        bounds = y.kernels[0] if isinstance(y.kernels[0], Reflected) else None
        tails = jnp.stack([shape.wide_weight, shape.wider_weight, shape.overall_weight])

        def at(x: Covariates | None, row: Row | None = None, tied: bool = False) -> Normals:
            here = space.rows[row] if x is None else features(sample.x, space.warp, x)
            x, sampling = sample.x.values[row] if x is None else x, sample.without(row, robust)
            weights = self.weigh(space.metric, x, here, sampling).normalised().value()
            level, residuals = trend(x, here, row)
            drift = (weights * residuals).sum()
            centre, residuals = level + self.plane(here) + shape.follow * drift, residuals - drift
            spread = (weights * residuals**2).sum() + 1e-8
            residuals += excess
            local = (spread + shape.stretch * residuals**2) / TYPICAL
            # No kernel is narrower than y's resolution, wherever it lands on the warped scale.
            floor = (y.finest * sample.y.ties.gap[0] * (weights * steepness).sum()) ** 2 + 1e-9
            variances = jnp.exp(2 * self.params["y"] + shape.power * jnp.log(local)) + floor
            wide = [factor * spread + floor for factor in (shape.wide, shape.wider)]
            kernels = Components(
                weights * (1 - tails.sum()), centre + shape.keep * residuals, variances
            )
            others = Components(
                tails, jnp.stack([centre, centre, 0]), jnp.stack([*wide, OVERALL_VARIANCE])
            )
            return Normals(jax.tree.map(jnp.append, kernels, others), warp, bounds)

        return at

    def left_out(self, rows: Rows | None, robust: bool) -> Array:
        def scorer(model: AdaptiveKernel) -> Callable[[Row], Scalar]:
            at: Any = model.densities(robust)  # Without an x, it takes the row's.
            y = model.sample.scored(robust, HEAP_WIDTH)
            return lambda row: at(None, row).log_density(y[row])

        return each_row(self, scorer, rows)

    def prior(self) -> Scalar:
        return super().prior() + USUAL_PULL * (self.params["y"][0] - np.log(START)) ** 2


@program()
def _work_out(model: AdaptiveKernel) -> Common:
    common = model.work_out()
    return common._replace(fit=model.lean(common.fit))


@usual_modes()
def adaptive_kernel(x: Data, y: Data, **options: Unpack[Options]) -> AdaptiveKernel:
    """`full_bandwidth`'s row weights, with normal kernels that adapt, on a learned scale of y.

    With rᵢ the residuals from a plane and σ² their local variance, kernel i sits at the trend plus
    c rᵢ, and its variance is h² ((σ² + α rᵢ²)/0.1)^γ. Three wide normals take a small share.
    `bandwidths` has the keys "x", "y" (h) and "shape" (all else, without units).
    """
    return AdaptiveKernel.recorded(AdaptiveKernel.read(x, y, options), options)
