"""Exact products, and inverses of small symmetric matrices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.engine.arrays import epsilon
from jaxcde.engine.modes import usual_modes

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
    diagonal = jnp.diagonal(matrix, axis1=-2, axis2=-1)
    for k in range(len(index)):
        pivot = _raised(matrix[..., k, k], diagonal[..., k])
        row = jnp.where(index == k, -1, matrix[..., k, :])
        crossed = (index == k) | (index == k)[:, None]
        outer = row[..., :, None] * (row / pivot[..., None])[..., None, :]
        matrix = jnp.where(crossed, 0, matrix) - outer
    return -matrix


def first_of_inverse(upper: dict[tuple[int, int], Array], size: int) -> list[Array]:
    """The first row of `inverse`, for tiny matrices whose entries are long vectors."""
    right: list[Any] = [1.0] + [0.0] * (size - 1)
    entries, pivots = dict(upper), []
    for k in range(size):
        pivots.append(_raised(entries[k, k], upper[k, k]))
        for a in range(k + 1, size):
            ratio = entries[k, a] / pivots[k]
            right[a] -= ratio * right[k]
            entries |= {(a, b): entries[a, b] - ratio * entries[k, b] for b in range(a, size)}
    solved: dict[int, Array] = {}
    for k in reversed(range(size)):
        solved[k] = (right[k] - sum(entries[k, b] * solved[b] for b in solved)) / pivots[k]
    return [solved[k] for k in range(size)]


def _raised(pivot: Array, diagonal: Array) -> Array:
    floor = epsilon() ** 0.6 * abs(diagonal) + epsilon() ** 2
    return jnp.where(abs(pivot) > floor, pivot, floor)


def _eliminated(matrix: Float[Array, "p p"], right: Float[Array, "p k"]) -> list[Array]:
    """Lᵀ and L⁻¹ `right`, where L is the Cholesky factor.

    LAPACK's threads spin on a busy machine, and two of its batches in one program can deadlock.
    """
    both = jnp.hstack([matrix, right])

    def step(k: Array, done: Array) -> Array:
        row = both[k] - dot(done[:, k], done)
        return done.at[k].set(row * lax.rsqrt(row[k]))

    return jnp.hsplit(
        lax.fori_loop(0, len(both), step, jnp.zeros_like(both)), np.array([len(both)])
    )


def cholesky(matrix: Float[Array, "p p"]) -> Float[Array, "p p"]:
    return jnp.tril(_eliminated(matrix, matrix[:, :0])[0].T)


def whitener(matrix: Float[Array, "p p"]) -> Float[Array, "p p"]:
    """The inverse of a small matrix's Cholesky factor."""
    return _eliminated(matrix, jnp.eye(len(matrix)))[1]


def lower_inverse(lower: Float[Array, "p p"]) -> Float[Array, "p p"]:
    return _substituted(lower.T, jnp.eye(len(lower))).T


def _substituted(upper: Float[Array, "p p"], right: Float[Array, "p k"]) -> Array:
    def step(j: Array, done: Array) -> Array:
        k = len(upper) - 1 - j
        return done.at[k].set((right[k] - dot(upper[k], done)) / upper[k, k])

    return lax.fori_loop(0, len(upper), step, jnp.zeros_like(right))


@jax.custom_jvp
def inverse_forms(matrix: Float[Array, "p p"], vectors: Float[Array, "p k"]) -> Array:
    """Vᵀ M⁻¹ V for a small positive definite M. Its derivative takes no further factor."""
    _, reduced = _eliminated(matrix, vectors)
    return dot(reduced.T, reduced)


@inverse_forms.defjvp
@usual_modes()
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    upper, reduced = _eliminated(*primals)
    solved = _substituted(upper, reduced)
    half = dot(solved.T, tangents[1] - dot(tangents[0], solved) / 2)
    return dot(reduced.T, reduced), half + half.T


@jax.custom_jvp
def inverse_root(matrix: Float[Array, "p p"]) -> Float[Array, "p p"]:
    """The inverse of the Cholesky factor, by Gaussian elimination. `PANEL` must divide p."""
    size = len(matrix)

    def panel(k: Array, rest: Array) -> Array:
        start, index = k * PANEL, jnp.arange(size)
        rows = lax.dynamic_slice_in_dim(rest, start, PANEL)
        _, root = _eliminated(lax.dynamic_slice_in_dim(rows, start, PANEL, 1), jnp.eye(PANEL))
        # Columns before this panel already hold the answer, and those after it the matrix.
        rows = dot(root, lax.dynamic_update_slice_in_dim(rows, jnp.eye(PANEL), start, 1))
        later = index >= start + PANEL
        rest = jnp.where(later | (index < start), rest, 0) - dot((rows * later).T, rows)
        return lax.dynamic_update_slice_in_dim(rest, rows * ~later, start, 0)

    return jnp.tril(lax.fori_loop(0, size // PANEL, panel, matrix))


@inverse_root.defjvp
@usual_modes()
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = inverse_root(*primals)
    lower = jnp.tri(len(root)) - jnp.eye(len(root)) / 2
    return root, -dot(lower * dot(dot(root, tangents[0]), root.T), root)
