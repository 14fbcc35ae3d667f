"""Sums for a few queries, each over only the tiles of rows that can matter to it.

A query takes the tile with the highest ceiling, then the next, until all that remain could not
move any of its sums by `NEGLIGIBLE`. One that needs many tiles is quicker with a plain sweep.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine import xla
from jaxcde.engine.arrays import compiled_if_traced, namespace
from jaxcde.engine.problem import Problem, Terms
from jaxcde.engine.programs import padded_size
from jaxcde.engine.term import FAR, safe_log
from jaxcde.engine.tiles import length, patch, tile_size

NEGLIGIBLE = 1e-4
FEW = 16  # So many sums cost as much as to lay out the tiles,
SORTING = 16  # and so many times that to find them.
TRIAL = 4  # Tiles, after which a query knows roughly how many more it needs.


@compiled_if_traced
def tiling(columns: Any) -> Any:
    """The rows of an (n, d) matrix in about √n compact tiles. Positions from n on are padding.

    Their shape is that for `padded_size(n)` rows.
    """
    xp, (n, d) = namespace(columns), columns.shape
    parts = math.ceil((2 * padded_size(n) ** 0.5) ** (1 / d))
    order = xp.arange(parts**d * -(-padded_size(n) // parts**d), dtype="int32")[None]
    for column in columns.T:  # Slabs of equal counts, each cut into slabs along the next column.
        keys = xp.pad(column.astype("float32"), (0, order.size - n), constant_values=xp.inf)
        order = xp.take_along_axis(order, xp.argsort(keys[order]), 1)
        order = order.reshape(len(order) * parts, -1)
    return xp.where(order < n, order, order.size)


def boxes(columns: Array, tiles: Array) -> Array:
    """The (2, tiles, d) smallest and largest values in each tile."""
    held = columns.T[:, jnp.where(tiles < len(columns), tiles, tiles[:, :1])]
    return jnp.stack([held.min(2).T, held.max(2).T])


def sums(problem: Problem) -> list[Terms]:
    """The wanted sums, each relative to its largest score. The others are 1."""
    assert problem.shortlist is not None
    short, n = problem.shortlist, length(problem.rows)
    layout, rows = problem.layout(), (problem.rows, [labels.values for labels in problem.labels])
    weights = jnp.ones(n) if problem.weights is None else problem.weights

    def filled(count: int, score: float, value: float) -> list[Terms]:
        return [
            Terms(jnp.full(count, score), [jnp.full(count, value)] * len(factors))
            for _, factors in layout
        ]

    def by_tiles(blank: list[Terms]) -> list[Terms]:
        index = tiling(jnp.hstack(short.columns[:2])) if short.tiles is None else short.tiles
        corners = [boxes(columns, index) for columns in short.columns]
        held = jax.tree.map(lambda leaf: leaf.at[index].get(mode="clip"), rows)
        tiles = *held, weights.at[index].get(mode="fill", fill_value=0)
        margin, empty = jnp.log(abs(weights).sum() / NEGLIGIBLE), ~(tiles[2] != 0).any(1)

        def block(item: Any) -> tuple[list[Terms], Array]:
            queries, wanted, probes = item
            ceilings = short.ceilings(jax.tree.map(lambda leaf: leaf[:, None], probes), corners)

            def choose(found: list[Terms], seen: Array) -> tuple[Array, Array]:
                urge = jnp.full(seen.shape, FAR)
                for want, ceiling, (score, (total, *_)) in zip(wanted, ceilings, found):
                    ceiling = jnp.where(seen | ~want[:, None], -jnp.inf, ceiling)
                    held = jnp.where(total == 0, ceiling.max(1), score + safe_log(abs(total)))
                    urge = jnp.maximum(urge, ceiling - jnp.maximum(held, FAR)[:, None])
                return urge.argmax(1), (urge > -margin).sum(1)

            def going(state: Any) -> Array:
                *_, needed, visits = state
                return (needed > 0) & ((visits < TRIAL) | (needed < TRIAL + len(empty) // 12))

            def visit(state: Any) -> Any:
                (found, seen, tile, _, visits), pending = state, going(state)
                *chosen, weights = jax.tree.map(lambda leaf: leaf[tile], tiles)
                part = xla.rebased(problem, queries, (*chosen, weights * pending[:, None]))
                found = [xla.merge(*jax.tree.map(_pair_up, *both)) for both in zip(found, part)]
                seen |= (tile[:, None] == jnp.arange(len(empty))) & pending[:, None]
                return found, seen, *choose(found, seen), visits + 1

            start = filled(length(probes), FAR, 0.0), jnp.tile(empty, (length(probes), 1))
            state = lax.while_loop(lambda s: going(s).any(), visit, (*start, *choose(*start), 0))
            return state[0], state[3] > 0

        items = problem.labelled(), short.wanted, short.probes
        size = tile_size() // 8 // max(index.shape)
        found, crowded = patch(block, items, pending, (blank, jnp.zeros_like(pending)), size)
        return patch(sweep, items[0], crowded, found, tile_size() // 4096)

    def sweep(queries: Any) -> list[Terms]:
        part = problem.restricted(queries)
        return xla.repair(part, xla.unshifted(xla.sweep(part)))

    def one_by_one(blank: list[Terms]) -> list[Terms]:
        line = jax.tree.map(lambda leaf: leaf[None], (*rows, weights))
        return patch(
            lambda one: xla.rebased(problem, one, line), problem.labelled(), pending, blank, 1
        )

    pending = jnp.stack(short.wanted).any(0)
    many = pending.sum() > FEW * (SORTING if short.tiles is None else 1)
    return lax.cond(many, by_tiles, one_by_one, filled(len(pending), 0.0, 1.0))


def _pair_up(first: Array, second: Array) -> Array:
    return jnp.stack([first, second])
