"""Bands that hold the true curve."""

import functools
from typing import Any

from jax import Array

from jaxcde.data.arguments import check_count, read_levels
from jaxcde.engine.arrays import rearranged
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import over_items, padded
from jaxcde.engine.shapes import Data
from jaxcde.inference import quadratic
from jaxcde.inference.bootstrap import Scheme, check_scheme, drawn_on
from jaxcde.inference.curves import Band, choose_curve, curve, labels_of
from jaxcde.inference.location_scale import band as location_scale
from jaxcde.inference.pilot import plain_params
from jaxcde.model import Model
from jaxcde.queries.exact import covariates, with_last

FEW_COVARIATES = 2  # With more, a local quadratic has too few rows near any x.


@usual_modes()
def confidence_band(
    key: Array,
    model: Model,
    x: Data,
    y: Data = None,
    of: str | None = None,
    level: Any = 0.95,
    *,
    draws: int = 1000,
    scheme: Scheme = "exponential",
    uniform: bool = True,
) -> Band:
    """A band that holds the true curve at all of the grid x by y at once, with chance `level`.

    `of` is "pdf" (the default), "cdf", "quantile" (y then holds the levels), "mean" (the default
    for a regression) or "slope". With `uniform=False` it holds at each point by itself.

    The limits come from a less biased pilot, which is tuned here, and are widened where needed to
    hold the model's `estimate`. For a learned model, censored rows or over two covariates, the
    pilot has a trend, a scale and a shape. Otherwise it is a local quadratic, whose multipliers
    follow the `scheme`.

    >>> import jax, jaxcde as cde
    >>> x, y = cde.simulate.heteroscedastic().sample(jax.random.key(0), 500)
    >>> band = cde.confidence_band(jax.random.key(1), cde.double_kernel(x, y), [0, 1], [-1, 0, 1])
    >>> band.lower.shape
    (2, 3)
    """
    of = choose_curve(model, of, ("pdf", "cdf", "quantile", "mean", "slope"))
    estimate, level = curve(model, x, y, of), read_levels(level, "level", closed=False)
    if level.ndim:
        raise ValueError(f"level has shape {level.shape}. Pass one number.")
    if of != "pdf" and any(column.period for column in model.sample.y.columns):
        raise ValueError("y is periodic, so only its density has a band. Pass of='pdf'.")
    labels = labels_of(model, x, y, of)
    if not estimate.size:
        return Band(estimate, estimate, estimate).labelled(labels)
    if of in ("mean", "slope"):
        points, across = covariates(model, x).as_rows(), None
    else:
        distribution, y = with_last(model, x, y)
        points = distribution.items.as_rows()
        across = (
            read_levels(y, "y").reshape(-1)
            if of == "quantile"
            else model.sample.y.points(y, "y").as_rows()
        )
    draws, scheme = check_count(draws, "draws"), check_scheme(scheme)
    k = estimate.size // len(points)
    if of != "slope" and _has_structure(model):
        limits = functools.partial(location_scale.band, key, *location_scale.pilots_of(model))
        options: tuple[Any, ...] = level, of, draws, bool(uniform)
    else:
        sample, params = plain_params(model)
        limits = functools.partial(quadratic.band, key, drawn_on(sample, scheme), params)
        options = level, of, draws, scheme, bool(uniform)
    grid = rearranged(lambda a: a.reshape(len(points), k), estimate)
    if across is not None:  # Padding repeats a point, which moves no maximum.
        across, grid = padded(across), padded(grid, 1)
    band = over_items(lambda rows: limits(*rows, across, *options), (points, grid))
    return rearranged(lambda a: a[:, :k].reshape(estimate.shape), band).labelled(labels)


def _has_structure(model: Model) -> bool:
    """Whether the pilot with a trend and a scale can serve, and is the better."""
    sample, width = model.sample, model.sample.x.width
    wanted = model.learned or bool(sample.sides) or width > FEW_COVARIATES
    return wanted and sample.y.scalar and width > 0
