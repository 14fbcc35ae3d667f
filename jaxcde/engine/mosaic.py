"""Sums over pairs as one Mosaic GPU kernel, for Hopper and newer.

A thread keeps a few queries and their sums in registers, and the rows stream past it through
shared memory. Nothing guards against underflow here: `xla.repair` redoes those few queries.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.core import Literal

from jaxcde.engine.problem import Pair, Problem
from jaxcde.engine.term import multiply
from jaxcde.engine.tiles import length

BLOCK = 256  # Queries of one warpgroup.
TILE = 512  # Rows in shared memory.
UNROLL = 16
PARTS = 8  # The rows are dealt to this many warpgroups, to fill the chip.


def sweep(problem: Problem) -> list[list[Array]]:
    """Every sum, with no shift."""
    queries, query_tree = jax.tree.flatten(problem.queries)
    rows, row_tree = jax.tree.flatten(problem.rows)
    m, n = length(queries), length(rows)
    blocks, parts = -(-m // BLOCK), min(PARTS, -(-n // TILE))
    tiles = -(-n // (parts * TILE))
    weighted = problem.weights is not None
    if problem.weights is not None:
        rows.append(problem.weights)
    width = len(rows)
    layout = problem.layout()
    sums_tree = jax.tree.structure([terms.factors for terms in layout])

    count = sum(len(terms.factors) for terms in layout)

    # Padding is one more kind of label: -1 on padded rows, which no query may count.
    real_rows = jnp.where(jnp.arange(parts * tiles * TILE) < n, 0, -1)
    own_labels = jnp.stack(
        [_pad(values, blocks * BLOCK) for values in problem.labelled()[1]]
        + [jnp.full(blocks * BLOCK, -1)]
    ).astype(jnp.int32)
    row_labels = jnp.stack(
        [_pad(labels.values, real_rows.size) for labels in problem.labels] + [real_rows]
    ).astype(jnp.int32)
    kinds = len(own_labels)
    rules = [labels.apart for labels in problem.labels] + [lambda a, b: a != b]
    radii = jnp.array([labels.radius for labels in problem.labels] + [0], jnp.int32)
    masked_tiles = _overlap(own_labels, row_labels, radii).astype(jnp.int32)

    pair = with_plain_adds(problem.pair)
    lanes = plgpu.Layout.WG_STRIDED((BLOCK,), vec_size=1)
    load: Any = functools.partial(plgpu.load, optimized=False)

    def stage(source: Any, target: Any, tile: Array, columns: int) -> None:
        size = TILE * columns
        strided = plgpu.Layout.WG_STRIDED((size,), vec_size=1)
        target[...] = load(source.at[pl.ds(tile * size, size)], layout=strided)

    def kernel(*refs: Any) -> None:
        query_ref, own_ref, row_ref, label_ref, masked_ref, out, row_smem, label_smem = refs
        block, part = lax.axis_index("block"), lax.axis_index("part")
        here = pl.ds(block * BLOCK, BLOCK)
        query = jax.tree.unflatten(
            query_tree, [load(query_ref.at[k, here], layout=lanes) for k in range(len(queries))]
        )
        own = [load(own_ref.at[k, here], layout=lanes) for k in range(kinds)]
        zero = plgpu.layout_cast(jnp.zeros(BLOCK, jnp.float32), lanes)

        def add_row(masked: bool, j: Array, sums: list[Array]) -> list[Array]:
            row = [row_smem[j * width + k] for k in range(width)]
            weight = row.pop() if weighted else 1.0
            if masked:
                for k, apart in enumerate(rules):
                    keep = apart(own[k], label_smem[j * kinds + k])
                    weight = jnp.where(keep, zero + weight, zero)
            values = []
            for score, factors in pair(query, jax.tree.unflatten(row_tree, row)):
                scale = weight if isinstance(score, float) else multiply(jnp.exp(score), weight)
                values += [multiply(scale, factor) for factor in factors]
            return [total + value for total, value in zip(sums, values)]

        def add_rows(masked: bool, sums: list[Array]) -> list[Array]:
            unroll = 2 if masked else UNROLL

            def step(j: Array, sums: list[Array]) -> list[Array]:
                for u in range(unroll):
                    sums = add_row(masked, j * unroll + u, sums)
                return sums

            return lax.fori_loop(0, TILE // unroll, step, sums)

        def add_tile(t: Array, sums: list[Array]) -> list[Array]:
            tile = part * tiles + t
            stage(row_ref, row_smem, tile, width)
            stage(label_ref, label_smem, tile, kinds)
            branches = (functools.partial(add_rows, masked) for masked in (True, False))
            # Each tile is summed from zero, which keeps rounding errors from growing with n.
            fresh = lax.cond(masked_ref[block, tile] != 0, *branches, [zero] * len(sums))
            return [total + value for total, value in zip(sums, fresh)]

        sums = lax.fori_loop(0, tiles, add_tile, [zero] * count)
        for k, total in enumerate(sums):
            out[part, k, here] = total

    out = plgpu.kernel(
        kernel,
        out_type=jax.ShapeDtypeStruct((parts, count, blocks * BLOCK), jnp.float32),
        scratch_types=[
            plgpu.SMEM((TILE * width,), jnp.float32),
            plgpu.SMEM((TILE * kinds,), jnp.int32),
        ],
        grid=(blocks, parts),
        grid_names=("block", "part"),
        compiler_params=plgpu.CompilerParams(
            approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane
        ),
    )(
        jnp.stack([_pad(leaf, blocks * BLOCK) for leaf in queries]),
        own_labels,
        jnp.stack([_pad(leaf, real_rows.size) for leaf in rows], 1).reshape(-1),
        row_labels.T.reshape(-1),
        masked_tiles,
    )
    return jax.tree.unflatten(sums_tree, list(out.sum(0)[:, :m]))


def with_plain_adds(pair: Pair) -> Pair:
    """Differentiation adds with a primitive of its own, which Mosaic cannot lower."""

    def rewritten(*arguments: Any) -> Any:
        program, shapes = jax.make_jaxpr(pair, return_shape=True)(*arguments)
        known = dict(zip(program.jaxpr.invars, jax.tree.leaves(arguments)))

        def read(name: Any) -> Any:
            return name.val if isinstance(name, Literal) else known[name]

        for step in program.jaxpr.eqns:
            inputs = [read(name) for name in step.invars]
            if step.primitive.name == "add_any":
                out = lax.add(*inputs)
            else:
                out = step.primitive.bind(*inputs, **step.params)
            known.update(zip(step.outvars, out if step.primitive.multiple_results else [out]))
        results = [
            float(v.val) if isinstance(v, Literal) else known[v] for v in program.jaxpr.outvars
        ]
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _pad(values: Array, size: int) -> Array:
    return jnp.pad(values, (0, size - len(values)), "edge")


def _overlap(own: Array, other: Array, radii: Array) -> Array:
    """Which (block, tile) pairs may hold a pair that is left out. The rest need no mask."""
    own, other = own.reshape(len(own), -1, 1, BLOCK), other.reshape(len(own), 1, -1, TILE)
    radii = radii[:, None, None]
    near = (own.min(-1) - radii <= other.max(-1)) & (other.min(-1) <= own.max(-1) + radii)
    return near.any(0)
