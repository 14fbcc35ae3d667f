"""Small symmetric systems that may be singular."""

import jax.numpy as jnp
from jax import Array

from jaxcde.engine.arrays import epsilon


def solve(matrix: Array, vector: Array) -> Array:
    """Solve (..., p, p) against (..., p) by elimination without exchanges.

    A pivot lost to rounding is raised to a floor. That shrinks its unknown towards zero, and
    leaves a regular system exact.
    """
    size = vector.shape[-1]
    floors = epsilon() ** 0.6 * jnp.abs(jnp.diagonal(matrix, axis1=-2, axis2=-1)) + epsilon() ** 2
    table = jnp.concatenate([matrix, vector[..., None]], -1)
    for k in range(size):
        pivot = table[..., k, k]
        pivot = jnp.where(jnp.abs(pivot) > floors[..., k], pivot, floors[..., k])
        row = (table[..., k, :] / pivot[..., None])[..., None, :]
        table = jnp.where(jnp.arange(size)[:, None] == k, row, table - table[..., k, None] * row)
    return table[..., -1]
