"""Prediction sets that cover even if the model is wrong."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcde.ask.points import check_model, labelled, one_column, read_levels
from jaxcde.ask.shape import Regions, regions_at
from jaxcde.data.intake import require
from jaxcde.diagnostics.rows import judged
from jaxcde.laws.base import Law
from jaxcde.model import Model

ROUNDING = 1e-5  # Added to the level, so that a row with the critical score is inside its set.


def conformal_set(
    model: Model,
    x_held: Any,
    y_held: Any = None,
    x: Any = None,
    level: Any = 0.9,
    max_count: int = 8,
) -> Regions:
    """For each x, intervals that hold its y with a chance of at least `level`.

    They are the model's highest-density regions, at the level that m held-out rows show to be
    needed. The chance is over those rows and the new one, which must be exchangeable and unseen
    by the model. Without ties it is under `level` + 1/(m + 1). If m is too small for the level,
    or too many rows lie where the model has no mass, the set is all of y's range.
    A `kernel_density` takes only `x_held`.
    """
    one_column(check_model(model), "conformal_set", ordered=False)
    level = read_levels(level, "level", closed=False)
    if x_held is None:
        raise ValueError("x_held is missing. The guarantee needs rows that the model has not seen.")
    scores = judged(_likelier, model, x_held, y_held)
    message = "The held-out rows have {count} missing value(s). Drop those rows."
    require(jnp.isnan(scores).sum(), message, [])
    # The slack keeps a rank that is whole from being rounded up to the next.
    rank = jnp.ceil(level * (len(scores) + 1) * (1 - 1e-7)).astype(int)
    needed = jnp.append(jnp.sort(scores), 1)[rank - 1] + ROUNDING + 0 * scores.sum()
    intervals, count = regions_at(model, x, jnp.minimum(needed, 1), max_count)
    return Regions(labelled(model, intervals), count)


def _likelier(model: Model, law: Law, point: Array) -> Array:
    """The mass of the values that are likelier than this one."""
    return law.tabulate("height", lambda table: table.mass_above(point[0]))
