"""The limits in Faugeras' and Deheuvels' papers.

Faugeras' formulas are for the raw forms, one continuous covariate and response, symmetric kernels
and points away from any bound. x and y broadcast against each other. A `truth` is one of
`jaxcde.simulate`, or a subclass of its `Truth`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from jaxcde.data.arguments import read_levels
from jaxcde.data.block import Points
from jaxcde.engine.linear import weighted_sum
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import program
from jaxcde.engine.roots import invert
from jaxcde.engine.tiles import map_items
from jaxcde.estimators.base import Estimator
from jaxcde.estimators.local_parametric import LocalParametric
from jaxcde.estimators.quantile_copula import QuantileCopula
from jaxcde.estimators.smoother import Smoother
from jaxcde.inference.curves import Band
from jaxcde.kernels import Kernel
from jaxcde.kernels.base import legendre
from jaxcde.model import DensityModel, check_model, runnable
from jaxcde.queries.density import pdf
from jaxcde.queries.moments import smoothed_block

__all__ = ["bias", "normal_interval", "sup_error", "variance"]


@usual_modes()
def bias(model: Estimator, x: Any, y: Any, truth: Any) -> Array:
    """The leading term of the estimate's bias at the model's bandwidths.

    For the quantile-copula estimator it is g(y) (m₂ a² c_uu + m₂ b² c_vv)/2. The competitors have
    the derivatives of f(y|x) in place of the copula's.
    """
    return _bias(runnable(model), *_pairs(x, y), truth)


@usual_modes()
def variance(model: Estimator, x: Any, y: Any, truth: Any = None) -> Array:
    """The leading term of the estimate's variance, at the model's own estimates unless `truth`.

    It is g(y) f(y|x) R/(n a b) for the quantile-copula estimator, with R the integral of the
    squared kernel, and f(y|x) R/(n h₁ h₂ f(x)) for all the competitors.
    """
    (_, across), (_, along) = _constants(model)
    h, ranked = model.bandwidths, isinstance(model, QuantileCopula)
    if truth is None:
        density, factor = _estimates(model, x, y)
    else:
        density, factor = truth.pdf(x, y), truth.y_pdf(y) if ranked else 1 / truth.x_pdf(x)
    return jnp.maximum(density, 0) * factor * across * along / (model.sample.size * h["x"] * h["y"])


@usual_modes()
def normal_interval(model: Estimator, x: Any, y: Any, level: Any = 0.95) -> Band:
    """Pointwise intervals from the normal limit, cut at zero.

    They are for the estimator's own mean. At the best bandwidths its bias is as large as their
    width: for the true density, use `confidence_band`.
    """
    level = read_levels(level, "level", closed=False)
    width = ndtri((1 + level) / 2) * jnp.sqrt(variance(model, x, y))
    estimate, _ = _estimates(model, x, y)
    return Band(estimate, jnp.maximum(estimate - width, jnp.minimum(estimate, 0)), estimate + width)


@usual_modes()
def sup_error(model: Smoother, x: Any, of: str | None = None) -> Array:
    """Deheuvels' limit for the largest gap between an estimate and its centring, over a box.

    It is √(2 log(1/s) sup V ∫K² / (n h)), with h the product of the bandwidths and s its share of
    the box that the points x span. V is estimated at those points: f for a density's "pdf",
    f E[ψ²|x] for a regression's "moment_density", and σ²/f for its "mean". The limit is reached
    slowly, so `certainty_band` is the better guide in practice.
    """
    plain = isinstance(check_model(model), Smoother) and not getattr(model, "degree", 0)
    regression = not isinstance(model, DensityModel)
    choices = ("mean", "moment_density") if regression else ("pdf",)
    if not plain or (model.sample.x.width and not regression):
        raise ValueError("model must be a kernel_density, or a kernel_regression of degree 0.")
    if (of := of or choices[0]) not in choices:
        raise ValueError(f"of={of!r} does not suit this model. Pass one of {choices}.")
    block = smoothed_block(model)
    if not all(column.continuous for column in block.columns):
        raise ValueError("model must have continuous covariates only.")
    return _sup_error(runnable(model), block.points(x, "x").as_rows(), of)


@program(2)
def _sup_error(model: Any, x: Points, of: str) -> Array:
    sample = model.sample
    block = smoothed_block(model)
    z = block.standardise(x)[0]
    density = map_items(lambda point: model.nearby(point)[0], z, model.cost) * jnp.exp(
        -block.log_scale
    )
    factor = density
    if of != "pdf":
        squares = model.replace(
            sample=sample.replace(y=sample.y.replace(values=sample.y.values**2))
        )
        first, second = (map_items(m.means(), z, model.cost) for m in (model, squares))
        spread, density = second * sample.y.scale - first**2, density[:, None]
        factor = (
            spread / density if of == "mean" else density * (spread + sample.y.uncentre(first) ** 2)
        )
    volume, box = jnp.prod(model.bandwidths["x"]), (jnp.ptp(z, axis=0) * block.scale).prod()
    roughness = _equivalent(model.settings.kernel, 0)[1] ** block.width
    return jnp.sqrt(
        2 * jnp.log(box / volume) * factor.max(0) * roughness / (sample.size * volume)
    ).squeeze()


def _equivalent(kernel: Any, degree: int) -> tuple[float, float]:
    """The second moment and the roughness of the kernel that a local polynomial amounts to."""
    if not isinstance(kernel, Kernel):
        raise ValueError("These limits do not cover beta kernels. Pass kernel='epanechnikov'.")
    edges = np.linspace(-kernel.reach, kernel.reach, 65)
    z, weights = (part.ravel() for part in legendre(edges[:-1], edges[1:], 8))
    basis, values = np.vander(z, degree + 1, increasing=True), kernel.shape64(z) / kernel.area
    values = values * (basis @ np.linalg.inv(basis.T * (weights * values) @ basis)[0])
    return float(weights @ (values * z * z)), float(weights @ values**2)


def _constants(model: Estimator) -> tuple[tuple[float, float], tuple[float, float]]:
    columns = check_model(model).sample.x.columns, model.sample.y.columns
    simple = all(len(side) == 1 and side[0].continuous for side in columns)
    if (
        not (isinstance(model, Estimator) and simple)
        or getattr(model, "boundary", 0) == "normal_scores"
    ):
        raise ValueError(
            "model must be a conditional density of one continuous y given one continuous x, "
            "from one estimator and without normal scores."
        )
    settings = model.settings
    return _equivalent(settings.kernel, getattr(model, "degree", 0)), _equivalent(
        settings.y_kernel, 0
    )


def _pairs(x: Any, y: Any) -> list[Any]:
    xp = jnp if isinstance(x, jax.Array) or isinstance(y, jax.Array) else np
    return list(xp.broadcast_arrays(xp.asarray(x, float), xp.asarray(y, float)))


def _estimates(model: Estimator, x: Any, y: Any) -> tuple[Array, Array]:
    """f(y|x), and the variance's other factor: g(y) or 1/f(x)."""
    x, y = _pairs(x, y)
    points = model.sample.x.points(x.ravel(), "x"), model.sample.y.points(y.ravel(), "y")
    return pdf(model, x.ravel(), y.ravel()).reshape(x.shape), _factor(
        runnable(model), *points
    ).reshape(x.shape)


@program()
def _factor(model: Estimator, x: Points, y: Points) -> Array:
    sample = model.sample
    if not isinstance(model, QuantileCopula):
        z = sample.x.standardise(x)[0]
        return jnp.exp(sample.x.log_scale) / map_items(lambda z: model.nearby(z)[0], z, model.cost)
    kernel, t = model.kernel("margin"), sample.y.standardise(y)[0]
    margin = map_items(
        lambda point: weighted_sum(sample.probabilities, kernel.terms(point).value()),
        t,
        len(sample),
    )
    return margin * jnp.exp(-sample.y.log_scale)


@program()
def _bias(model: Estimator, x: Any, y: Any, truth: Any) -> Array:
    (across, _), (along, _) = _constants(model)
    h, d = model.bandwidths, jax.grad

    def second(function: Callable[[Array], Array], t: Array, density: Any = None) -> Array:
        """The second derivative in t, or in the cdf of t if given its density."""
        density = density or jnp.ones_like
        return d(lambda s: d(function)(s) / density(s))(t) / density(t)

    def at(x: Array, y: Array) -> Array:
        def in_x(t: Array) -> Array:
            return truth.pdf(t, y)

        if isinstance(model, QuantileCopula):
            first = second(in_x, x, truth.x_pdf)
            other = truth.y_pdf(y) * second(
                lambda t: truth.pdf(x, t) / truth.y_pdf(t), y, truth.y_pdf
            )
        else:
            first, other = second(in_x, x), second(lambda t: truth.pdf(x, t), y)
            if not getattr(model, "degree", 0):
                first += 2 * d(in_x)(x) * d(truth.x_pdf)(x) / truth.x_pdf(x)
            elif isinstance(model, LocalParametric):  # Less the curvature that the link supplies.
                unit, link = h["y"] * model.settings.y_kernel.area / 2, model.link  # type: ignore[attr-defined]
                theta = invert(link, unit * in_x(x), 0.0, -60.0, 60.0, 1.0)
                first -= unit * d(in_x)(x) ** 2 * second(link, theta) / d(link)(theta) ** 2
        return (across * h["x"] ** 2 * first + along * h["y"] ** 2 * other) / 2

    return jnp.vectorize(at)(x, y)
