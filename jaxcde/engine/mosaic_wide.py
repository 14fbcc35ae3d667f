"""The sums of a wide pair on a Hopper GPU's tensor cores.

Those multiply 16-bit numbers. So each factor is cut into a high and a low part, and three products
of the parts stand for one in float32.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxcde.engine import wide
from jaxcde.engine.mosaic import with_plain_adds
from jaxcde.engine.problem import Problem
from jaxcde.engine.term import FAR

BLOCK = 64  # Queries of one warpgroup.
TILE = 64  # Rows in one product.
LINE = 64  # The 16-bit numbers in a swizzled line of shared memory.
COLUMNS = 32  # Whose moments one warpgroup has the registers for.
STAGES = 2
SWIZZLED = plgpu.TilingTransform((8, LINE)), plgpu.SwizzleTransform(2 * LINE)  # type: ignore[abstract, unused-ignore]


def sweep(problem: Problem) -> wide.Running:
    (points, queries), own = problem.labelled()
    (far, offsets, data), rows = problem.rows
    pair: Any = problem.pair
    pair = dataclasses.replace(pair, rest=with_plain_adds(pair.rest))
    m, d = points.shape
    columns = min(COLUMNS, d + -d % 8)
    chunks = -(-d // columns) if pair.squared else 1

    (high, low), (far_high, far_low) = _parts(points, jnp.float16), _parts(far, jnp.float16)
    left = _filled(_filled(jnp.hstack([low, high, high]), LINE, 1), BLOCK)
    right = _filled(_filled(jnp.hstack([far_high, far_low, far_high]), LINE, 1), TILE)
    data = _filled(_filled(data, columns, 1), TILE).T.reshape(-1, columns, len(right))
    powers = jnp.concatenate(_parts(jnp.concatenate([data, data * data], 1), jnp.bfloat16), 1)
    asked, asked_tree = jax.tree.flatten((queries, [labels.astype(jnp.int32) for labels in own]))
    held, held_tree = jax.tree.flatten((rows, [a.values.astype(jnp.int32) for a in problem.labels]))
    asked = [_filled(leaf, BLOCK, mode="edge") for leaf in asked]
    held = [_filled(leaf, TILE, mode="edge") for leaf in held]
    offsets = _filled(offsets, TILE, constant_values=FAR)
    shapes = jax.eval_shape(
        lambda: wide.empty(problem, jnp.zeros(len(left)), jnp.zeros((len(left), 2 * columns)))
    )
    tiled, by_query, by_row = plgpu.Layout.WGMMA, *map(plgpu.Layout.WGMMA.reduce, (1, 0))
    load: Any = functools.partial(plgpu.load, optimized=False)

    def product(shape: tuple[int, int], *factors: Any) -> Array:
        def run(total: Any) -> Array:
            for a, b in factors:
                plgpu.wgmma(total, a, b.transpose((1, 0)))
            return total[...]

        return pl.run_scoped(run, plgpu.ACC(shape, jnp.float32))

    def kernel(*refs: Any) -> None:
        left_ref, right_ref, powers_ref, *vectors = refs[: 4 + len(held) + len(asked)]
        *outs, left_smem, arrived = refs[4 + len(held) + len(asked) :]
        here, chunk = pl.ds(lax.axis_index("block") * BLOCK, BLOCK), lax.axis_index("chunk")
        plgpu.copy_gmem_to_smem(left_ref.at[here], left_smem, arrived)
        query = [load(ref.at[here], layout=by_query) for ref in vectors[1 + len(held) :]]
        plgpu.barrier_wait(arrived)

        def add_tile(_: Any, right_smem: Any, powers_smem: Any, *rest: Any) -> wide.Running:
            def spread(values: list[Array], axis: int) -> list[Array]:
                return [lax.broadcast_in_dim(v, (BLOCK, TILE), (axis,)) for v in values]

            def moments(values: Array) -> Array:
                high = values.astype(jnp.bfloat16)
                low = (values - high.astype(jnp.float32)).astype(jnp.bfloat16)
                top, bottom = (powers_smem.at[pl.ds(k * 2 * columns, 2 * columns)] for k in (0, 1))
                return product((BLOCK, 2 * columns), (low, top), (high, bottom), (high, top))

            near = product((BLOCK, TILE), (left_smem, right_smem))
            offset, *row = spread([load(ref, layout=by_row) for ref in rest[:-1]], 1)
            one, labels = jax.tree.unflatten(asked_tree, spread(query, 0))
            other, others = jax.tree.unflatten(held_tree, row)
            near += offset
            for rule, a, b in zip(problem.labels, labels, others):
                near = jnp.where(rule.apart(a, b), near, jnp.full_like(near, FAR))
            return pair.absorbed(rest[-1], near, (one, other), moments)

        zeros = (
            plgpu.layout_cast(jnp.zeros(shape, jnp.float32), layout)
            for shape, layout in (((BLOCK,), by_query), ((BLOCK, 2 * columns), tiled))
        )
        running = plgpu.emit_pipeline(
            add_tile,
            grid=(len(right) // TILE,),
            in_specs=[
                plgpu.BlockSpec((TILE, right.shape[1]), lambda t: (t, 0), transforms=SWIZZLED),
                plgpu.BlockSpec((4 * columns, TILE), lambda t: (chunk, t), transforms=SWIZZLED),
                *[plgpu.BlockSpec((TILE,), lambda t: (t,))] * (1 + len(held)),
            ],
            max_concurrent_steps=STAGES,
            init_carry=wide.empty(problem, *zeros),
        )(right_ref, powers_ref, *vectors[: 1 + len(held)])
        for out, values in zip(outs, jax.tree.leaves(running)):
            out[chunk, here] = values

    def gathered(values: Array) -> Array:
        if values.ndim == 2:  # Every chunk finds the same.
            return values[0, :m]
        values = values[:, :m].reshape(chunks, m, 2, columns).transpose(1, 2, 0, 3)
        return values.reshape(m, 2, -1)[..., :d].reshape(m, -1)

    outs = plgpu.kernel(
        kernel,
        out_type=[
            jax.ShapeDtypeStruct((chunks, *leaf.shape), jnp.float32)
            for leaf in jax.tree.leaves(shapes)
        ],
        scratch_types=[
            plgpu.SMEM((BLOCK, left.shape[1]), jnp.float16, transforms=SWIZZLED),
            plgpu.Barrier(),
        ],
        grid=(chunks, len(left) // BLOCK),
        grid_names=("chunk", "block"),
        compiler_params=plgpu.CompilerParams(
            approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane
        ),
    )(left, right, lax.collapse(powers, 0, 2), offsets, *held, *asked)
    return jax.tree.unflatten(jax.tree.structure(shapes), map(gathered, outs))


def _parts(values: Array, dtype: Any) -> list[Array]:
    # XLA would drop a plain cast there and back.
    high = lax.reduce_precision(values, jnp.finfo(dtype).nexp, jnp.finfo(dtype).nmant)
    return [high.astype(dtype), (values - high).astype(dtype)]


def _filled(values: Array, step: int, axis: int = 0, **options: Any) -> Array:
    """Padded to a multiple of `step`."""
    padding = [(0, -size % step * (k == axis)) for k, size in enumerate(values.shape)]
    return jnp.pad(values, padding, **options)
