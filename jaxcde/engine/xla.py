"""Sums over pairs in plain XLA, for every device."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine.arrays import real
from jaxcde.engine.problem import Problem, Terms
from jaxcde.engine.term import CAP, FAR, multiply
from jaxcde.engine.tiles import length, map_tiles, patch, split, tile_size

STREAM_ROWS = 16  # With fewer, XLA takes the exponentials again for each sum.


def sweep(problem: Problem, shifts: list[Array] | None = None) -> list[list[Array]]:
    """Every sum, with its scores lowered by `shifts`. JAX can differentiate this one."""
    rows, size = _row_tiles(problem)

    def tile(queries: Any, shifts: Any, rows: Any) -> list[list[Array]]:
        terms, keep, weights = _evaluate(problem, _along(queries, 1), _along(rows, 0))
        out = []
        for k, (score, factors) in enumerate(terms):
            if shifts is not None:
                score = jnp.minimum(jnp.maximum(score, FAR) - shifts[k][:, None], CAP)
            out.append(_totals(score, factors, keep, weights))
        return out

    def block(item: Any) -> list[list[Array]]:
        return _sum_tiles(functools.partial(tile, *item), rows)

    return map_tiles(block, (problem.labelled(), shifts), size)


def stream(problem: Problem) -> list[list[Array]]:
    """The same sums for large problems on a CPU, where it is up to twice as fast.

    Long vectors of queries meet a few rows at a time, written out. So every sum is an elementwise
    loop, and only the exponentials are stored.
    """
    tiles, _ = _row_tiles(problem, STREAM_ROWS)
    pair = jax.jit(problem.pair)

    def block(queries: Any) -> list[list[Array]]:
        def add_tile(k: Array, sums: list[list[Array]]) -> list[list[Array]]:
            rows = jax.tree.map(lambda leaf: leaf[k], tiles)
            terms, keep, weights = _evaluate(problem, _along(queries, 0), _along(rows, 1))
            scales = [_scale(score, keep, weights) for score, _ in terms]
            parts = []
            for j in range(len(keep)):
                terms = pair(queries[0], jax.tree.map(lambda leaf, j=j: leaf[j], rows[0]))
                parts.append([[s[j] * f for f in t.factors] for s, t in zip(scales, terms)])
            return jax.tree.map(lambda total, *more: total + sum(more[1:], more[0]), sums, *parts)

        terms = pair(queries[0], jax.tree.map(lambda leaf: leaf[0], problem.rows))
        start = [[jnp.zeros(length(queries)) for _ in factors] for _, factors in terms]
        count = length(problem.rows) if problem.count is None else problem.count
        return lax.fori_loop(0, -(-count // jax.tree.leaves(tiles)[0].shape[1]), add_tile, start)

    return map_tiles(block, problem.labelled(), tile_size() // STREAM_ROWS)


def repair(problem: Problem, sums: list[Terms], lost: Any = False) -> list[Terms]:
    """Redo the sums that underflowed or are `lost`, each query relative to its own largest score.

    Isolated queries are rare, so this costs less than a running maximum over all pairs.
    """
    rows, size = _row_tiles(problem)

    def exact(queries: Any) -> list[Terms]:
        parts = lax.map(lambda rows: rebased(problem, queries, _along(rows, 0)), rows)
        return [merge(*part) for part in parts]

    floor = jnp.finfo(real()).tiny * 1e10
    lost = functools.reduce(jnp.logical_or, [abs(terms.factors[0]) < floor for terms in sums], lost)
    return patch(exact, problem.labelled(), lost, sums, min(size, len(lost) // 64, 512))


def unshifted(sums: list[list[Array]]) -> list[Terms]:
    return [Terms(jnp.zeros_like(group[0]), group) for group in sums]


def scaled(scale: Array, values: Any) -> Array:
    """The product, where `values` may have one more axis, for a wide pair's columns."""
    return multiply(scale[..., None] if jnp.ndim(values) > scale.ndim else scale, values)


def rebased(problem: Problem, queries: Any, rows: Any) -> list[Terms]:
    """The sums of each query over its own line of `rows`, relative to its largest score."""
    terms, keep, weights = _evaluate(problem, _along(queries, 1), rows)
    out = []
    for score, factors in terms:
        score = jnp.where(keep, jnp.maximum(score, FAR), FAR)
        counts = factors[0] != 0 if weights is None else (factors[0] != 0) & (weights != 0)
        peak = jnp.where(counts, score, FAR).max(1)
        score = jnp.minimum(score - peak[:, None], CAP)
        out.append(Terms(peak, _totals(score, factors, keep, weights)))
    return out


def merge(peaks: Array, sums: list[Array]) -> Terms:
    """Add such sums along a first axis."""
    peak = peaks.max(0)
    return Terms(peak, [scaled(jnp.exp(peaks - peak), s).sum(0) for s in sums])


def _row_tiles(problem: Problem, size: int | None = None) -> tuple[Any, int]:
    """The rows in tiles, and how many queries to set against one tile."""
    n = length(problem.rows)
    width = max(leaf[0].size for leaf in jax.tree.leaves(problem.rows))
    size = size or max(tile_size() // 128 // width, 1)
    weights = problem.weights
    if weights is None and n % -(-n // size):  # Padded rows need a weight of zero.
        weights = jnp.ones(n)
    if weights is not None:
        weights = split(weights, size, "constant")
    rows, labels = split((problem.rows, [labels.values for labels in problem.labels]), size)
    return (rows, labels, weights), tile_size() // (min(n, size) * width)


def _along(tree: Any, axis: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, axis), tree)


def _evaluate(problem: Problem, queries: Any, rows: Any) -> tuple[Any, Array, Any]:
    """The terms of queries and rows that broadcast to a tile, which count, and their weights."""
    (query, own), (row, other, weights) = queries, rows
    shapes = (leaf.shape[:2] for leaf in jax.tree.leaves((queries, rows)))
    keep = jnp.ones(jnp.broadcast_shapes(*shapes), bool)
    for labels, a, b in zip(problem.labels, own, other):
        keep &= labels.apart(a, b)
    return problem.pair(query, row), keep, weights


def _scale(score: Any, keep: Array, weights: Array | None) -> Array:
    return jnp.where(keep, multiply(jnp.exp(score), 1.0 if weights is None else weights), 0)


def _totals(score: Any, factors: list[Any], keep: Array, weights: Array | None) -> list[Array]:
    # Separate sums beat one variadic reduce on the CPU, fourfold.
    scale = _scale(score, keep, weights)
    return [scaled(scale, factor).sum(1) for factor in factors]


def _sum_tiles(function: Any, tiles: Any) -> Any:
    if length(tiles) == 1:
        return function(jax.tree.map(lambda leaf: leaf[0], tiles))
    parts = lax.map(jax.checkpoint(function, prevent_cse=False), tiles)
    return jax.tree.map(lambda leaf: leaf.sum(0), parts)
