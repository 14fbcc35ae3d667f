"""Sums over the rows that remain when each is left out, put to the engine.

`robust` says whether a row's copies leave with it. If it is None, no row leaves.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import epsilon
from jaxcde.engine.problem import Pair, Problem, Terms
from jaxcde.engine.sums import pair_sums
from jaxcde.engine.term import Term
from jaxcde.kernels.product import Window


def problem_for(
    sample: Sample,
    robust: bool | None,
    engine: str,
    windows: Sequence[Window],
    pair: Pair,
    queries: Any,
    rows: Any,
) -> Problem:
    if engine == "lattice" or not all(window.mosaic for window in windows):
        engine = "xla"
    labels = [] if robust is None else sample.labels(robust)
    return Problem(queries, rows, sample.weights, labels, pair, engine)


def own_weight(sample: Sample, robust: bool, values: Any = 1.0) -> Array:
    """Σ weights * values over the rows that share each row's one label."""
    (labels,), values = sample.labels(robust), values * sample.row_weights
    return jax.ops.segment_sum(values, labels.values, len(sample))[labels.values]


def remaining(sample: Sample, robust: bool | None, engine: str, values: Any = 1.0) -> Term:
    """Σ weights * values."""
    values = values + jnp.zeros(len(sample))
    total = (values * sample.row_weights).sum()
    if robust is None:
        return Term(0.0, total)
    labels, *others = sample.labels(robust)
    if others or labels.radius:
        sides = jnp.zeros(len(sample)), values
        ((score, (total,)),) = pair_sums(problem_for(sample, robust, engine, [], _alone, *sides))
        return Term(Term(score, total).log())
    own = own_weight(sample, robust, values)
    return Term(jnp.log(jnp.maximum(total - own, epsilon() * own)))


def _alone(query: Any, row: Array) -> list[Terms]:
    return [Terms(0.0, [row])]


def density_left_out(
    window: Window,
    sample: Sample,
    robust: bool,
    engine: str,
    floors: Array | None,
    normalised: bool = True,
) -> Array:
    """The log of a window's own kernel density at each row, without that row."""
    scored = window.widened(floors)

    def pair(query: Any, row: Any) -> list[Terms]:
        score, factor = window.pair(query, row)
        return [Terms(score, [factor])]

    sides = scored.query(window.data), window.rows()
    ((score, (total,)),) = pair_sums(problem_for(sample, robust, engine, [window], pair, *sides))
    others = remaining(sample, robust, engine, window.mass() if normalised else 1.0)
    return Term(score, total).log() + scored.norm(window.data).score - others.score
