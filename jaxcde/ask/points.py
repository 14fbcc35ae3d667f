"""Query points on their way in, and answers on their way out."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.block import Points
from jaxcde.data.columns import as_numbers
from jaxcde.data.reading import as_array
from jaxcde.engine.arrays import real, traced
from jaxcde.engine.tiles import mend
from jaxcde.model import Model


def check_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise ValueError(
            f"model is a {type(model).__name__}. Pass what `fit` or a constructor returns; "
            "`select` returns (model, report)."
        )
    if model.sample.live.ndim > 1:
        raise ValueError("model is a batch of models. Call this under jax.vmap.")
    return model


def covariates(model: Model, x: Any) -> Points | None:
    if check_model(model).conditional:
        return model.sample.x.points(x, "x")
    if x is not None:
        raise ValueError(
            "model is a density of x alone, with nothing to condition on. Leave one out."
        )
    return None


def shifted(model: Model, x: Any, last: Any) -> tuple[Points | None, Any]:
    """A density's queries have no covariates, so their last argument arrives in x's place."""
    if not check_model(model).conditional and last is None:
        x, last = None, x
    return covariates(model, x), last


def read_levels(levels: Any, argument: str, closed: bool = True) -> Any:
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


def check_count(count: Any, argument: str) -> int:
    if not isinstance(count, numbers.Integral) or count < 1:
        raise ValueError(f"{argument} must be a positive whole number, not {count!r}.")
    return int(count)


def one_column(model: Model, question: str, ordered: bool = True) -> None:
    columns = model.sample.y.columns
    if len(columns) > 1:
        raise ValueError(f"{question} needs one response, and model has {len(columns)}. Fit each.")
    if ordered and columns[0].kind == "unordered" and len(columns[0].levels) > 2:
        raise ValueError(f"{question} needs an order, and y has none. Pass y_kind='ordered'.")


def blank(values: Array, bad: Array) -> Array:
    """NaN, or a count of 0, where `bad`, which covers the leading axes."""
    bad = bad.reshape(bad.shape + (1,) * (values.ndim - bad.ndim))
    return jnp.where(bad, jnp.nan if jnp.issubdtype(values.dtype, jnp.inexact) else 0, values)


def each_x(model: Model, x: Points | None, function: Callable[..., Any]) -> Any:
    """`function` at each x, in tiles."""
    return _answers(model, x, lambda z: model.each(function, z))


def each_law(model: Model, x: Points | None, function: Callable[..., Any], *paired: Array) -> Any:
    """`function` of the law at each x, and of its row of any `paired` arrays."""
    laws = model.laws()

    def exact(item: Any) -> Any:
        return function(laws(item[0]), *item[1:])

    def solve(z: Array) -> Any:
        if not len(z) or (quick := model.lattice_laws(len(z))) is None:
            return model.each(exact, (z, *paired))

        def rough(item: Any) -> tuple[Any, Array]:
            law, good = quick(item[0])
            return function(law, *item[1:]), good

        answers, good = model.each(rough, (z, *paired))
        return mend(exact, (z, *paired), ~good, answers)

    return _answers(model, x, solve)


def standardised(model: Model, x: Points | None) -> tuple[Array, Array]:
    """The (m, d) points, and which of them have no answer."""
    if x is None:
        return jnp.zeros((1, 0)), ~model.sample.valid[None]
    z, missing, infinite = model.sample.x.standardise(x)
    return z, missing | infinite | ~model.sample.valid


def _answers(model: Model, x: Points | None, solve: Callable[[Array], Any]) -> Any:
    z, bad = standardised(model, x)
    out = jax.tree.map(lambda values: blank(values, bad), solve(z))
    return jax.tree.map(lambda values: values[0], out) if x is None or x.single else out


def labelled(model: Model, values: Array) -> Any:
    """Concrete answers about a text response, as its labels. Traced ones stay positions."""
    (column, *others) = model.sample.y.columns
    if others or column.numeric or traced(values):
        return values
    positions = np.nan_to_num(np.asarray(values), nan=len(column.levels)).astype(int)
    return np.array([*column.levels, None], object)[positions]
