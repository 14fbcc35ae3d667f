"""The curves that bands are put around."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcde.engine.arrays import traced
from jaxcde.model import DensityModel, Model, check_model
from jaxcde.queries.density import cdf, pdf
from jaxcde.queries.moments import mean, moment_density, slope
from jaxcde.queries.quantiles import quantile

CURVES = ("pdf", "cdf", "quantile", "mean", "slope", "moment_density")


class Band(NamedTuple):
    """A curve and its limits, each of shape (m, k) or (m,)."""

    estimate: Array
    lower: Array
    upper: Array

    def __repr__(self) -> str:
        if traced(self) or not isinstance(self.estimate, Array):
            return f"Band{tuple(self)}"
        estimate, lower, upper = (np.ma.masked_invalid(np.ravel(part)) for part in self)
        unbounded = estimate.count() - (upper - lower).count()
        if not (upper - lower).count():
            return f"Band of shape {self.estimate.shape}, with no finite limits"
        return (
            f"Band of shape {self.estimate.shape}: estimates from {estimate.min():.3g} to "
            f"{estimate.max():.3g}, median half-width {np.ma.median(upper - lower) / 2:.3g}"
        ) + f", unbounded at {unbounded:,} point(s)" * bool(unbounded)


def choose_curve(model: Model, of: str | None, choices: Sequence[str]) -> str:
    of = of or ("pdf" if isinstance(check_model(model), DensityModel) else "mean")
    if of not in choices:
        raise ValueError(f"of={of!r} is unknown. Pass one of {list(choices)}.")
    if of == "quantile" and not check_model(model).sample.y.columns[0].numeric:
        raise ValueError("y holds text, so its quantiles have no band. Pass of='cdf'.")
    return of


def curve(model: Model, x: Any, y: Any, of: str) -> Array:
    if of in ("pdf", "cdf"):
        return (pdf if of == "pdf" else cdf)(model, x, y, grid=True)
    if of == "quantile":
        return quantile(model, x, y)
    if y is not None:
        raise ValueError(f"A band of={of!r} is over x alone. Leave y out.")
    return {"mean": mean, "moment_density": moment_density, "slope": slope}[of](model, x)
