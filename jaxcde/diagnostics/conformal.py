"""Prediction sets that cover even if the model is wrong."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcde.data.arguments import read_levels, require
from jaxcde.data.block import Block
from jaxcde.diagnostics.rows import judged
from jaxcde.distributions import vectors
from jaxcde.distributions.answers import Local
from jaxcde.distributions.distribution import Region, Regions
from jaxcde.distributions.knots import cell_count
from jaxcde.engine.arrays import namespace, real, to_host
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.shapes import Data, Responses, Values
from jaxcde.engine.tiles import map_items
from jaxcde.model import Model, check_density
from jaxcde.queries.exact import exact

ROUNDING = 1e-5  # Added to the level, so that a row with the critical score is inside its set.


@usual_modes()
def conformal_set(
    model: Model,
    x_held: Data,
    y_held: Data = None,
    x: Data = None,
    level: Data = 0.9,
    max_count: int = 8,
    *,
    censored: Data = None,
) -> Regions | Region:
    """For each x, intervals, or a vector's `Region`, that hold y with a chance of at least `level`.

    They are the model's highest-density regions, at the level that m held-out rows show to be
    needed. The chance is over those rows and the new one, which must be exchangeable and unseen
    by the model. Without ties it is under `level` + 1/(m + 1). If m is too small for the level,
    or too many rows lie where the model has no mass, the set is all of y's range.
    A `censored` held-out row counts as lying outside every smaller set.
    A `kernel_density` takes only `x_held`.
    """
    several = check_density(model).sample.y.width > 1
    level = read_levels(level, "level", closed=False)
    if x_held is None:
        raise ValueError("x_held is missing. The guarantee needs rows that the model has not seen.")
    judge, needs = (_likelier_draws, "draws") if several else (_likelier, "table")
    scores = to_host(judged(judge, needs, model, x_held, y_held, censored))
    xp = namespace(scores, level)
    message = "The held-out rows have {count} missing value(s). Drop those rows."
    require(xp.isnan(scores).sum(), message, [])
    # The slack keeps a rank that is whole from being rounded up to the next.
    rank = xp.ceil(level * (len(scores) + 1) * (1 - 1e-7)).astype(int)
    needed = (
        xp.pad(xp.sort(scores), (0, 1), constant_values=1)[rank - 1] + ROUNDING + 0 * scores.sum()
    )
    return exact(model, x).regions(xp.asarray(xp.minimum(needed, 1), real()), max_count)


def _likelier(density: Local, response: Block, y: Responses, censored: Array) -> Values:
    """The mass of the values that are likelier than each."""
    table = density.table()
    return jnp.where(censored != 0, 1, map_items(table.mass_above, y[:, 0], cell_count()))


def _likelier_draws(density: Any, response: Block, y: Responses, censored: Array) -> Values:
    return vectors.likelier(density, response, y, censored)[:, 0]
