"""Sums over pairs with many Gaussian columns, as matrix products.

A squared distance is two norms less a product, and a sum of squared steps follows from the rows'
first two moments. Both lose digits far from 0, so such queries are summed again by differences.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine import xla
from jaxcde.engine.linear import dot
from jaxcde.engine.problem import Pair, Problem, Terms
from jaxcde.engine.term import FAR, add, multiply, safe_log
from jaxcde.engine.tiles import length, map_tiles, split, tile_size

WIDE = 8  # With fewer columns, differences are as fast on a CPU.
REACH = 90.0  # In bandwidths from 0. Within it, float32 holds a pair's score to 1e-3.
OUT_OF_REACH = 1e3  # No query within reach sees so far, and half precision holds it.

Running = tuple[Array, list[list[Array]]]  # Each query's largest score, and sums relative to it.


@dataclasses.dataclass(frozen=True)
class WidePair:
    """`rest`, with Σ rates * (point − datum)² added to every score. All queries share the rates.

    A query is ((point, rates), its rest), and a row is (datum, its rest).
    """

    rest: Pair
    squared: tuple[int, ...] = ()  # So many of each sum's factors come again, times the squares.

    def __call__(self, query: Any, row: Any) -> list[Terms]:
        (point, rates), terms = query[0], self.rest(query[1], row[1])
        squares = (point - row[0]) ** 2
        near = (squares * rates).sum(-1)
        return [
            Terms(add(near, score), [*own, *(jnp.expand_dims(f, -1) * squares for f in own[:k])])
            for (score, own), k in zip(terms, self.squared or [0] * len(terms))
        ]

    def absorbed(
        self, running: Running, near: Array, sides: Any, moments: Callable[[Array], Array]
    ) -> Running:
        """With one more tile of rows, whose wide columns score `near`."""

        def beside(values: Array, like: Array) -> Array:
            return lax.broadcast_in_dim(values, like.shape, (0,)) if like.ndim > 1 else values

        peak, sums = jnp.maximum(running[0], near.max(1)), []
        decay, near = jnp.exp(running[0] - peak), near - beside(peak, near)
        for totals, (score, factors) in zip(running[1], self.rest(*sides)):
            scale = jnp.exp(add(near, score))
            values = [multiply(scale, factor) for factor in factors]
            fresh = [v.sum(1) for v in values] + [
                moments(v) for v in values[: len(totals) - len(values)]
            ]
            sums.append([total * beside(decay, total) + new for total, new in zip(totals, fresh)])
        return peak, sums


def applies(problem: Problem) -> bool:
    return isinstance(problem.pair, WidePair)


def solve(problem: Problem, sweep: Callable[[Problem], Running]) -> list[Terms]:
    """`sweep` gets scaled points for queries, and (scaled data, offsets, data) for rows."""
    ((points, rates), queries), (data, rows) = problem.queries, problem.rows
    weights = jnp.ones(len(data)) if problem.weights is None else problem.weights
    scales = jnp.sqrt(-2 * rates[0])
    near, far = (jnp.clip(a * scales, -OUT_OF_REACH, OUT_OF_REACH) for a in (points, data))
    offsets = jnp.maximum(safe_log(weights) - (far * far).sum(1) / 2, FAR)
    peak, sums = sweep(problem.replace(queries=(near, queries), rows=((far, offsets, data), rows)))
    norms, out = (near * near).sum(1), []
    for values in sums:
        plain = [value for value in values if value.ndim == 1]
        halves = (jnp.split(value, 2, 1) for value in values[len(plain) :])
        squares = [b - points * (2 * a - points * t[:, None]) for (a, b), t in zip(halves, plain)]
        out.append(Terms(peak - norms / 2, plain + squares))
    # The second is the squared distance to the nearest row.
    rough = jnp.maximum(norms, norms - 2 * peak) > REACH**2
    return xla.repair(problem, out, rough | (weights < 0).any())


def empty(problem: Problem, total: Array, moments: Array) -> Running:
    """Before any row, from these zeros."""
    pair: Any = problem.pair
    counts = [len(terms.factors) for terms in narrow(problem).layout()]
    squared = pair.squared or [0] * len(counts)
    return total + FAR / 2, [[total] * a + [moments] * b for a, b in zip(counts, squared)]


def narrow(problem: Problem) -> Problem:
    """Without its wide columns."""
    pair: Any = problem.pair
    return problem.replace(pair=pair.rest, queries=problem.queries[1], rows=problem.rows[1])


def sweep(problem: Problem) -> Running:
    pair: Any = problem.pair
    (far, offsets, data), rest = problem.rows
    side = min(int((tile_size() / 2) ** 0.5), length(problem.queries))
    rows = far, jnp.hstack([data, data * data]), rest, [each.values for each in problem.labels]
    size = tile_size() // 2 // side
    tiles = split(rows, size), split(offsets, size, "constant", constant_values=FAR)

    def block(item: Any) -> Running:
        (points, queries), own = item[0], [labels[:, None] for labels in item[1]]
        queries = jax.tree.map(lambda leaf: leaf[:, None], queries)

        def add_tile(running: Running, tile: Any) -> tuple[Running, None]:
            (far, powers, rest, other), offsets = tile
            near = dot(points, far.T) + offsets
            for labels, a, b in zip(problem.labels, own, other):
                near = jnp.where(labels.apart(a, b), near, FAR)
            sides = queries, jax.tree.map(lambda leaf: leaf[None], rest)
            return pair.absorbed(running, near, sides, lambda values: dot(values, powers)), None

        zeros = jnp.zeros(len(points)), jnp.zeros((len(points), 2 * data.shape[1]))
        return lax.scan(add_tile, empty(problem, *zeros), tiles)[0]

    return map_tiles(block, problem.labelled(), side)
