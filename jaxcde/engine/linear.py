"""Exact products, and inverses of small symmetric matrices."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Float

from jaxcde.engine.arrays import epsilon

PANEL = 32


def dot(a: Array, b: Array) -> Array:
    """Accelerators round the factors of a plain product to a few digits."""
    return jnp.matmul(a, b, precision="highest")


def weighted_sum(weights: Float[Array, " n"], values: Float[Array, "n ..."]) -> Array:
    return jnp.tensordot(weights, values, 1, precision="highest")


def inverse(matrix: Float[Array, "*batch p p"]) -> Float[Array, "*batch p p"]:
    """Invert by sweeping each pivot in turn.

    A pivot lost to rounding is raised to a floor. That shrinks its unknown towards zero, and
    leaves a regular matrix exact.
    """
    index = jnp.arange(matrix.shape[-1])
    floors = epsilon() ** 0.6 * abs(jnp.diagonal(matrix, axis1=-2, axis2=-1)) + epsilon() ** 2
    for k in range(len(index)):
        pivot = matrix[..., k, k]
        pivot = jnp.where(abs(pivot) > floors[..., k], pivot, floors[..., k])
        row = jnp.where(index == k, -1, matrix[..., k, :])
        crossed = (index == k) | (index == k)[:, None]
        outer = row[..., :, None] * (row / pivot[..., None])[..., None, :]
        matrix = jnp.where(crossed, 0, matrix) - outer
    return -matrix


def after(earlier: Array, tree: Any) -> Any:
    """The `tree`, once `earlier` is known, which must not be +inf.

    On a CPU, a batch of solves holds one thread while it waits for the others. As many batches at
    once as there are cores would wait forever.
    """
    never = jnp.isposinf(lax.stop_gradient(earlier)).any()
    return jax.tree.map(lambda leaf: jnp.where(never, 0, leaf), tree)


def _solved(matrix: Array, vectors: Array) -> Array:
    return cho_solve((jnp.linalg.cholesky(matrix, symmetrize_input=False), True), vectors)


@jax.custom_jvp
def inverse_forms(matrix: Float[Array, "p p"], vectors: Float[Array, "p k"]) -> Array:
    """Vᵀ M⁻¹ V for a small positive definite M. Its derivative takes no further solve."""
    return dot(vectors.T, _solved(matrix, vectors))


@inverse_forms.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    solved = _solved(*primals)
    half = dot(solved.T, tangents[1] - dot(tangents[0], solved) / 2)
    return dot(primals[1].T, solved), half + half.T


@jax.custom_jvp
def inverse_root(matrix: Float[Array, "p p"]) -> Float[Array, "p p"]:
    """The inverse of the Cholesky factor, by Gaussian elimination. `PANEL` must divide p.

    LAPACK's threads spin while they wait for each other, which costs a busy machine tenfold.
    """
    size = len(matrix)

    def panel(k: Array, rest: Array) -> Array:
        start, index = k * PANEL, jnp.arange(size)
        rows = lax.dynamic_slice_in_dim(rest, start, PANEL)
        root = _eliminated(lax.dynamic_slice_in_dim(rows, start, PANEL, 1))
        # Columns before this panel already hold the answer, and those after it the matrix.
        rows = dot(root, lax.dynamic_update_slice_in_dim(rows, jnp.eye(PANEL), start, 1))
        later = index >= start + PANEL
        rest = jnp.where(later | (index < start), rest, 0) - dot((rows * later).T, rows)
        return lax.dynamic_update_slice_in_dim(rest, rows * ~later, start, 0)

    return jnp.tril(lax.fori_loop(0, size // PANEL, panel, matrix))


def _eliminated(block: Array) -> Array:
    index = jnp.arange(len(block))

    def step(k: Array, both: Array) -> Array:
        row = both[k] * lax.rsqrt(both[k, k])
        factors = jnp.where(index > k, row[: len(block)], 0)[:, None]
        return jnp.where(index[:, None] == k, row, both - factors * row)

    both = jnp.hstack([block, jnp.eye(len(block))])
    return lax.fori_loop(0, len(block), step, both)[:, len(block) :]


@inverse_root.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = inverse_root(*primals)
    lower = jnp.tri(len(root)) - jnp.eye(len(root)) / 2
    return root, -dot(lower * dot(dot(root, tangents[0]), root.T), root)
