"""Leave-one-out sums of a kernel in x times a kernel in y, put to the engine."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.data.sample import Sample
from jaxcde.engine.problem import Pair, Problem, Terms
from jaxcde.engine.sums import pair_sums, staged_sums
from jaxcde.engine.term import Term, multiply
from jaxcde.kernels.product import Window


class Response(NamedTuple):
    """The y side of an estimator: its kernel, and the marginal densities that multiply it."""

    window: Window
    margins: Sequence[Window] = ()
    floors: Sequence[Array | None] = (None,)  # For each of those, each row's smallest parameters.
    normalised: bool = True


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


def mixture_left_out(
    x: Window,
    respond: Callable[[Any, Any], Response],
    params: Any,
    source: Any,
    sample: Sample,
    robust: bool,
    engine: str,
    divide: bool = True,
) -> Array:
    """log Σ Kx Ky / Σ Kx for each row, plus the log of each margin, all in one pass.

    `respond(params, source)` gives the y side. It runs inside the engine's derivative rule,
    because a copula's rows move with its margin's bandwidth. Unless `divide`, the denominator is
    the plain weight of the other rows.
    """
    structure = jax.tree.map(len, params)

    def stage(knobs: list[Array], inputs: Any) -> tuple[Problem, Array]:
        source, sample, x_queries, x_rows = inputs
        supply = iter(knobs)
        params = jax.tree.map(lambda q: jnp.stack([next(supply) for _ in range(q)]), structure)
        y, margins, floors, normalised = respond(params, source)
        windows = [y, *margins]
        widened = [window.widened(floor) for window, floor in zip(windows, floors)]
        masses = [window.mass() if normalised or window is not y else 1.0 for window in windows]

        def pair(query: Any, row: Any) -> list[Terms]:
            near = x.weight(x.pair(query[0], row[0]))
            tops = [w.pair(q, r) for w, q, r in zip(windows, query[1], row[1])]
            tops[0] = near.times(tops[0])
            bottoms = [Term(0.0, 1.0 if mass is None else mass) for mass in row[2]]
            if divide:
                bottoms[0] = Term(near.score, multiply(near.factor, bottoms[0].factor))
            return [Terms(score, [factor]) for score, factor in tops + bottoms]

        queries = x_queries, [window.query(window.data) for window in widened]
        weighty = [None if isinstance(mass, float) else mass for mass in masses]
        rows = x_rows, [window.rows() for window in windows], weighty
        norm = sum(window.norm(window.data).score for window in widened)
        problem = problem_for(sample, robust, engine, [x, *windows], pair, queries, rows)
        return problem, norm + jnp.zeros(len(sample))

    knobs = [value for leaf in jax.tree.leaves(params) for value in leaf]
    sums, norm = staged_sums(stage, knobs, (source, sample, x.query(x.data), x.rows()))
    half = len(sums) // 2
    norm += 0.0 if divide else x.norm(x.data).score
    return norm + sum(log_ratio(top, bottom) for top, bottom in zip(sums[:half], sums[half:]))


def no_window(sample: Sample) -> Window:
    return Window([], jnp.zeros(0), jnp.zeros((len(sample), 0)))


def density_left_out(
    window: Window, sample: Sample, robust: bool, floors: Array | None, normalised: bool = True
) -> Array:
    """The log of a window's own kernel density at each row, without that row."""
    top, wide = window.rows(), window.widened(floors)
    mass = (window.mass() if normalised else 1.0) + jnp.zeros(len(sample))

    def pair(query: Any, row: Any) -> list[Terms]:
        score, factor = window.pair(query, row[0])
        return [Terms(score, [factor]), Terms(0.0, [row[1]])]

    sides = wide.query(window.data), (top, mass)
    sums = pair_sums(problem_for(sample, robust, "auto", [window], pair, *sides))
    return log_ratio(*sums) + wide.norm(window.data).score
