"""Exact products, and the inverse of a small symmetric matrix that may be singular."""

import jax.numpy as jnp
from jax import Array

from jaxcde.engine.arrays import epsilon


def dot(a: Array, b: Array) -> Array:
    """Accelerators round the factors of a plain product to a few digits."""
    return jnp.matmul(a, b, precision="highest")


def inverse(matrix: Array) -> Array:
    """Invert (..., p, p) by sweeping each pivot in turn.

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
