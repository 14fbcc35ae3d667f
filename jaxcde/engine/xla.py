"""Sums over pairs in plain XLA, for every device."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine.arrays import real
from jaxcde.engine.problem import Problem, Terms
from jaxcde.engine.term import CAP, FAR, multiply
from jaxcde.engine.tiles import length, map_tiles, split, tile_size


def sweep(problem: Problem, shifts: list[Array] | None = None) -> list[list[Array]]:
    """Every sum, with its scores lowered by `shifts`. JAX can differentiate this one."""
    rows, size = _row_tiles(problem)

    def tile(queries: Any, shifts: Any, rows: Any) -> list[list[Array]]:
        terms, keep, weights = _evaluate(problem, queries, rows)
        out = []
        for k, (score, factors) in enumerate(terms):
            if shifts is not None:
                score = jnp.minimum(jnp.maximum(score, FAR) - shifts[k][:, None], CAP)
            scale = jnp.where(keep, jnp.exp(score), 0)
            out.append([_total(multiply(scale, factor), weights) for factor in factors])
        return out

    def block(item: Any) -> list[list[Array]]:
        return _sum_tiles(functools.partial(tile, *item), rows)

    return map_tiles(block, (_queries(problem), shifts), size)


def repair(problem: Problem, sums: list[list[Array]]) -> list[Terms]:
    """Redo the sums that underflowed, each query relative to its own largest score.

    Isolated queries are rare, so this costs less than a running maximum over all pairs.
    """
    rows, size = _row_tiles(problem)
    everyone = _queries(problem)
    total = length(everyone)
    size = max(min(size, total // 16), 1)
    floor = jnp.finfo(real()).tiny * 1e10

    def tile(queries: Any, rows: Any) -> list[Terms]:
        terms, keep, weights = _evaluate(problem, queries, rows)
        out = []
        for score, factors in terms:
            score = jnp.where(keep, jnp.maximum(score, FAR), FAR)
            counts = factors[0] != 0 if weights is None else (factors[0] != 0) & (weights != 0)
            peak = jnp.where(counts, score, FAR).max(1)
            scale = jnp.where(keep, jnp.exp(jnp.minimum(score - peak[:, None], CAP)), 0)
            out.append(Terms(peak, [_total(multiply(scale, f), weights) for f in factors]))
        return out

    def merge(peaks: Array, sums: list[Array]) -> Terms:
        peak = peaks.max(0)
        return Terms(peak, [(s * jnp.exp(peaks - peak)).sum(0) for s in sums])

    def redo(state: tuple[Array, list[Terms]]) -> tuple[Array, list[Terms]]:
        pending, done = state
        _, index = lax.top_k(pending.astype(jnp.float32), size)
        queries = jax.tree.map(lambda leaf: leaf[index], everyone)
        parts = lax.map(functools.partial(tile, queries), rows)
        exact = [merge(*part) for part in parts]
        done = jax.tree.map(lambda old, new: old.at[index].set(new), done, exact)
        return pending.at[index].set(False), done

    lost = functools.reduce(jnp.logical_or, [jnp.abs(group[0]) < floor for group in sums])
    start = [Terms(jnp.zeros_like(group[0]), group) for group in sums]
    return lax.while_loop(lambda state: state[0].any(), redo, (lost, start))[1]


def _queries(problem: Problem) -> Any:
    return problem.queries, [labels.values for labels in problem.labels]


def _row_tiles(problem: Problem) -> tuple[Any, int]:
    """The rows in tiles, and how many queries to set against one tile."""
    n = length(problem.rows)
    width = max(leaf[0].size for leaf in jax.tree.leaves(problem.rows))
    size = max(tile_size() // 16 // width, 1)
    weights = problem.weights
    if weights is None and n > size:
        weights = jnp.ones(n)
    if weights is not None:
        weights = split(weights, size, "constant")
    rows, labels = split((problem.rows, [labels.values for labels in problem.labels]), size)
    return (rows, labels, weights), tile_size() // (min(n, size) * width)


def _evaluate(problem: Problem, queries: Any, rows: Any) -> tuple[list[Terms], Array, Array | None]:
    """The terms of one tile, which of its pairs count, and its rows' weights."""
    *others, weights = rows
    query, own = jax.tree.map(lambda leaf: leaf[:, None], queries)
    row, other = jax.tree.map(lambda leaf: leaf[None], others)
    keep = jnp.ones((length(queries), length(rows)), bool)
    for labels, a, b in zip(problem.labels, own, other):
        keep &= labels.apart(a, b)
    return problem.pair(query, row), keep, weights


def _total(values: Array, weights: Array | None) -> Array:
    # Separate sums beat one variadic reduce on the CPU, fourfold.
    return (values if weights is None else values * weights).sum(1)


def _sum_tiles(function: Any, tiles: Any) -> Any:
    if length(tiles) == 1:
        return function(jax.tree.map(lambda leaf: leaf[0], tiles))
    parts = lax.map(jax.checkpoint(function, prevent_cse=False), tiles)
    return jax.tree.map(lambda leaf: leaf.sum(0), parts)
