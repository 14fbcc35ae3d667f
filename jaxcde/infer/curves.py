"""The curves that bands are put around."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jax import Array

from jaxcde.ask.density import cdf, pdf
from jaxcde.ask.moments import mean, moment_density, slope
from jaxcde.ask.points import check_model
from jaxcde.ask.shape import quantile
from jaxcde.model import Model


class Band(NamedTuple):
    """A curve and its limits, each of shape (m, k) or (m,)."""

    estimate: Array
    lower: Array
    upper: Array


def choose_curve(model: Model, of: str | None, choices: Sequence[str]) -> str:
    of = of or ("mean" if check_model(model).regression else "pdf")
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
