"""Leave-one-out sums of a kernel in x times a kernel in y, put to the engine."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import epsilon
from jaxcde.engine.problem import Pair, Problem, Terms
from jaxcde.engine.sums import pair_sums, staged_sums
from jaxcde.engine.term import Term
from jaxcde.kernels.product import Window


class Factor(NamedTuple):
    """A kernel sum on the y side: first the conditional one, then any marginal densities."""

    window: Window
    params: Array  # The parameters at which each row is scored.
    normalised: bool = True  # Whether it is divided by the rows' masses.


def scored_at(params: Array, floors: Array | None) -> Array:
    return params if floors is None else jnp.maximum(params, floors)


def problem_for(
    sample: Sample, robust: bool, engine: str, windows: Sequence[Window], pair: Pair, *sides: Any
) -> Problem:
    """Every row against the rows that are not left out with it."""
    if not all(window.mosaic for window in windows):
        engine = "xla"
    return Problem(*sides, sample.weights, sample.labels(robust), pair, engine)  # type: ignore[call-arg]


def log_ratio(top: Terms, bottom: Terms) -> Array:
    """The logarithm of a ratio of first sums, or -inf if it is not positive."""
    (top_score, (above, *_)), (bottom_score, (below, *_)) = top, bottom
    return Term(top_score - bottom_score, above / jnp.where(below == 0, jnp.inf, below)).log()


def log_remaining(sample: Sample, robust: bool, values: Any = 1.0) -> Array:
    """The log of Σ weights * values over the rows that remain when each is left out."""
    values, (labels, *others) = values + jnp.zeros(len(sample)), sample.labels(robust)
    if others or labels.radius:
        problem = problem_for(
            sample, robust, "auto", [], _row_alone, jnp.zeros(len(sample)), values
        )
        ((score, (total,)),) = pair_sums(problem)
        return Term(score, total).log()
    values *= 1.0 if sample.weights is None else sample.weights
    own = jax.ops.segment_sum(values, labels.values, len(sample))[labels.values]
    return jnp.log(jnp.maximum(values.sum() - own, epsilon() * own))


def _row_alone(query: Any, row: Array) -> list[Terms]:
    return [Terms(0.0, [row])]


def mixture_left_out(
    x: Window,
    respond: Callable[[Any, Any], list[Factor]],
    moving: Any,
    source: Any,
    sample: Sample,
    robust: bool,
    engine: str,
    divide: bool = True,
) -> Array:
    """log Σ Kx Ky / Σ Kx for each row, plus the log of each margin, all in one pass.

    `respond(moving, source)` gives the y side. The rows of a copula and their masses move with the
    bandwidths in `moving`, so it runs inside the engine's derivative rule. Unless `divide`, the
    denominator is the plain weight of the other rows.
    """
    sizes, divide = jax.tree.map(len, moving), divide and bool(x.kernels)

    def stage(knobs: list[Array], inputs: Any) -> tuple[Problem, Any]:
        source, sample, x_queries, x_rows = inputs
        supply = iter(knobs)
        moving = jax.tree.map(lambda q: jnp.stack([next(supply) for _ in range(q)]), sizes)
        factors = respond(moving, source)
        windows = [dataclasses.replace(f.window, params=f.params) for f in factors]
        masses = [f.window.mass() if f.normalised else 1.0 for f in factors]
        masses = [None if isinstance(mass, float) else mass for mass in masses]

        def pair(query: Any, row: Any) -> list[Terms]:
            near = x.weight(x.pair(query[0], row[0]))
            first, *margins = (w.pair(q, r) for w, q, r in zip(windows, query[1], row[1]))
            below = [near if row[2] is None else near.times(Term(0.0, row[2]))] * divide
            return [Terms(s, [f]) for s, f in (*below, near.times(first), *margins)]

        queries = x_queries, [window.query(window.data) for window in windows]
        rows = x_rows, [window.rows() for window in windows], masses[0] if divide else None
        norm = sum(window.norm(window.data).score for window in windows) + jnp.zeros(len(sample))
        problem = problem_for(sample, robust, engine, [x, *windows], pair, queries, rows)
        return problem, (norm, masses[divide:])

    knobs = [value for leaf in jax.tree.leaves(moving) for value in leaf]
    sums, (total, masses) = staged_sums(stage, knobs, (source, sample, x.query(x.data), x.rows()))
    if divide:
        total += log_ratio(sums.pop(1), sums.pop(0))
    else:
        total += x.norm(x.data).score
    for (score, (value,)), mass in zip(sums, masses):
        total += Term(score, value).log() - log_remaining(
            sample, robust, 1.0 if mass is None else mass
        )
    return total


def density_left_out(
    window: Window, sample: Sample, robust: bool, floors: Array | None, normalised: bool = True
) -> Array:
    """The log of a window's own kernel density at each row, without that row."""
    scored = window.widened(floors)

    def pair(query: Any, row: Any) -> list[Terms]:
        score, factor = window.pair(query, row)
        return [Terms(score, [factor])]

    sides = scored.query(window.data), window.rows()
    ((score, (total,)),) = pair_sums(problem_for(sample, robust, "auto", [window], pair, *sides))
    remaining = log_remaining(sample, robust, window.mass() if normalised else 1.0)
    return Term(score, total).log() + scored.norm(window.data).score - remaining
