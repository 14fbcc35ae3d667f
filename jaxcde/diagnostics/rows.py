"""A number for each observed row, from the distribution that the model gives its x."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcde.data.arguments import read_shares
from jaxcde.data.block import Block, Points
from jaxcde.data.intake import check_alignment, read_censoring
from jaxcde.distributions.answers import Local
from jaxcde.distributions.distribution import Question
from jaxcde.engine.arrays import blank, namespace, rearranged, to_device, to_host
from jaxcde.engine.programs import over_items
from jaxcde.engine.shapes import Data, Responses
from jaxcde.model import Model, runnable
from jaxcde.queries.exact import Exact, left_out, with_last

Judge = Callable[[Any, Block, Responses, Array], Array]  # Of a density, y and its censoring.
MAX_LEFT_OUT = 100_000


def held_out(model: Model, x: Data, y: Data) -> tuple[Exact, Points]:
    check_alignment({"x": x, "y": y})
    distribution, y = with_last(model, x, y)
    y = model.sample.y.points(y, "y").as_rows()
    if model.sample.x.width:
        distribution = distribution.replace(items=distribution.items.as_rows())
    if not len(y) or distribution.shape not in ((), y.shape):
        raise ValueError(f"y has {len(y)} rows. Pass at least one, and an x for each.")
    return distribution, y


def judged(judge: Judge, needs: str, model: Model, x: Data, y: Data, censored: Data) -> Array:
    """For held-out rows, or without them for the training rows."""
    question = Question(_judged, needs, (judge,))
    if x is None and y is None:
        if (count := len(model.sample)) > MAX_LEFT_OUT:
            raise ValueError(
                f"By leave-one-out this takes up to {MAX_LEFT_OUT:,} rows, and the model has "
                f"{count:,}. Pass held-out x and y."
            )
        # As many as the padded model has, so that the two change their shapes together.
        rows = np.arange(len(runnable(model).sample)).clip(max=count - 1)
        check_own(censored)
        known = model.sample.y.values, _flags(model.sample.censored, count)
        distribution, known = left_out(model, rows), jax.tree.map(lambda a: a[rows], to_host(known))
    else:
        check_alignment({"y": y, "censored": censored})
        distribution, y = held_out(model, x, y)
        count = len(y)
        if censored is not None:
            model.sample.y.check_scalar("censored")
        known = y, _flags(read_censoring(censored, count, []), count)
    if not distribution.shape:
        return over_items(lambda known: distribution.ask(question, *known), known)
    scores = distribution.ask(question, paired=rearranged(lambda a: a[:, None], known))
    return rearranged(lambda a: a[:count, 0], scores)


def check_own(censored: Data) -> None:
    if censored is not None:
        raise ValueError("censored is for held-out rows. The training rows have their own.")


def _flags(censored: Any, count: int) -> Any:
    return np.zeros(count, "int8") if censored is None else censored


def _judged(density: Local, response: Block, y: Any, censored: Array, judge: Judge) -> Array:
    if not isinstance(y, Points):  # A training row's is standardised already.
        return judge(density, response, y, censored)
    t, missing, _ = response.standardise(y)
    return blank(judge(density, response, t, censored), missing)


def shares_of(model: Model, count: int, held_out: bool, weights: Data) -> Any:
    if not held_out and weights is not None:
        raise ValueError("weights are for held-out rows. The training rows have their own.")
    return read_shares(weights, count) if held_out else to_host(model.sample).probabilities


def mean(values: Any, shares: Any) -> Array:
    """Along the last axis. A row without weight may hold anything."""
    values = to_host(values)
    return to_device((namespace(values, shares).where(shares == 0, 0, values) * shares).sum(-1))
