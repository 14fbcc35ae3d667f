"""Checks on the small arguments of a call."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcde.data.columns import as_numbers
from jaxcde.data.intake import read_weights
from jaxcde.data.reading import as_array
from jaxcde.engine.arrays import namespace, real, traced
from jaxcde.engine.shapes import Data


def read_levels(levels: Data, argument: str, closed: bool = True) -> Any:
    """One probability or a vector of them."""
    if levels is None:
        raise ValueError(f"{argument} is missing. Pass a probability, or several.")
    levels = as_numbers(as_array(levels, argument), argument)
    if levels.ndim > 1:
        raise ValueError(f"{argument} has shape {levels.shape}. Pass a number, or shape (k,).")
    if traced(levels):
        return levels
    if ((levels < 0) | (levels > 1) if closed else (levels <= 0) | (levels >= 1)).any():
        raise ValueError(f"{argument} must lie between 0 and 1. Pass 0.95 for 95%.")
    return levels.astype(real())


def read_shares(weights: Data, count: int) -> Any:
    """Weights that sum to 1, equal by default. Bad ones that are traced give NaN."""
    if not count:
        raise ValueError("There are no rows to average. Pass at least one.")
    if weights is None:
        return np.full(count, 1 / count, real())
    checks: list[Any] = [np.True_]
    weights = read_weights(weights, count, checks, fewest=1)
    xp = namespace(weights)
    return xp.where(xp.stack(checks).all(), weights / weights.sum(), np.nan)


def check_count(count: Any, argument: str) -> int:
    if not isinstance(count, numbers.Integral) or count < 1:
        raise ValueError(f"{argument} must be a positive whole number, not {count!r}.")
    return int(count)


def choose(argument: str, value: Any, choices: Sequence[Any]) -> Any:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{argument}={value!r} is unknown. Pass one of {list(choices)}.")
    return value
