"""A number for each observed row, from the law that the model gives its x."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcde.ask.points import blank, check_model, each_law, shifted
from jaxcde.data.block import Points
from jaxcde.data.intake import check_alignment, read_weights
from jaxcde.engine.compiling import prompt_jit
from jaxcde.laws.base import Law
from jaxcde.model import Model

Judge = Callable[[Model, Law, Array], Array]  # Of one standardised response.
MAX_LEFT_OUT = 100_000


def observed(model: Model, x: Any, y: Any) -> tuple[Points | None, Points] | None:
    """Held-out rows, or None for the training rows."""
    if check_model(model).regression:
        model.laws()
    if x is None and y is None:
        return None
    check_alignment({"x": x, "y": y})
    x, y = shifted(model, x, y)
    y = model.sample.y.points(y, "y" if model.conditional else "x")
    rows = y.values.size // model.sample.y.width
    if not rows or (x is not None and x.values.size != rows * model.sample.x.width):
        raise ValueError(f"y has {rows} rows. Pass at least one, and an x for each.")
    return x and x.replace(single=False), y


def judged(judge: Judge, model: Model, x: Any, y: Any) -> Array:
    rows = observed(model, x, y)
    if rows is None and len(model.sample) > MAX_LEFT_OUT:
        raise ValueError(
            f"By leave-one-out this takes up to {MAX_LEFT_OUT:,} rows, and the model has "
            f"{len(model.sample):,}. Pass held-out x and y."
        )
    return _left_out(judge, model) if rows is None else _held_out(judge, model, *rows)


def shares_of(model: Model, count: int, held_out: bool, weights: Any) -> Array:
    if not held_out and weights is not None:
        raise ValueError("weights are for held-out rows. The training rows have their own.")
    if weights is None:
        return jnp.full(count, 1 / count) if held_out else model.sample.shares
    checks: list[Any] = [True]
    weights = read_weights(weights, count, checks)
    return jnp.where(jnp.array(checks).all(), weights / weights.sum(), jnp.nan)


def mean(values: Array, shares: Array) -> Array:
    """Along the last axis. A row without weight may hold anything."""
    return (jnp.where(shares == 0, 0, values) * shares).sum(-1)


@prompt_jit(0)
def _held_out(judge: Judge, model: Model, x: Points | None, y: Points) -> Array:
    t, missing, _ = model.sample.y.standardise(y)
    if x is None:
        values = each_law(model, x, lambda law: law.over(lambda p: judge(model, law, p), t))
    else:
        values = each_law(model, x, lambda law, point: judge(model, law, point), t)
    return blank(values, missing)


@prompt_jit(0)
def _left_out(judge: Judge, model: Model) -> Array:
    sample, laws = model.sample, model.laws(True)
    values = model.each(
        lambda row: judge(model, laws(sample.x.values[row], row), sample.y.values[row]),
        jnp.arange(len(sample)),
    )
    return blank(values, ~(sample.live & sample.valid))
