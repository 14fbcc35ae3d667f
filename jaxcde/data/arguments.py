"""Checks on the small arguments of a call."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcde.data.columns import Column, as_numbers
from jaxcde.data.reading import as_array, read
from jaxcde.engine.arrays import namespace, real, traced
from jaxcde.engine.shapes import Data


def require(count: Any, message: str, checks: list[Any]) -> None:
    """Raise `message` if `count` is not zero, or if it is traced note it in `checks`."""
    if traced(count):
        checks.append(count == 0)
    elif count:
        raise ValueError(message.replace("{count}", f"{int(count):,}"))


def per_column(option: Any, found: Sequence[Column], name: str, whole: bool) -> list[Any]:
    """An option for each column, from one for all, a list, or a dictionary by name or position."""
    if option is None or whole:
        return [option] * len(found)
    if isinstance(option, Mapping):
        keys = [k if column.name is None else column.name for k, column in enumerate(found)]
        if unknown := [key for key in option if key not in keys]:
            raise ValueError(f"{name} names {unknown}, but the columns are {keys}.")
        return [option.get(key) for key in keys]
    if len(option) != len(found):
        raise ValueError(f"{name} has {len(option)} entries for {len(found)} column(s).")
    return list(option)


def one_per_row(data: Any, argument: str, n: int) -> Any:
    frame = read(data, argument)
    if len(frame.values) != 1 or frame.length != n:
        raise ValueError(f"{argument} has shape {frame.shape}. Pass one for each row: ({n},).")
    return frame.values[0]


def read_weights(data: Any, n: int, checks: list[Any], fewest: int = 2) -> Any:
    weights = as_numbers(one_per_row(data, "weights", n), "weights")
    xp = namespace(weights)
    good = xp.isfinite(weights) & (weights >= 0)
    message = "weights holds {count} negative, missing or infinite value(s). Pass 0 to drop a row."
    require((~good).sum(), message, checks)
    few = (weights > 0).sum() < fewest
    require(few, f"weights leaves fewer than {fewest} rows. Give more a positive weight.", checks)
    weights = xp.where(good.all() & ~few, weights, 1)
    weights = weights / weights.max()
    return weights if traced(weights) else np.where(weights < np.finfo(real()).tiny, 0, weights)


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
