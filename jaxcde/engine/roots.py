"""The inverse of an increasing function, and the derivatives of a root."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine.arrays import epsilon


def invert(
    function: Callable[[Array], Array], target: Any, start: Any, low: Any, high: Any, unit: Any
) -> Array:
    """Solve function(t) = target in [low, high], elementwise, with implicit derivatives.

    Newton's method, with bisection when a step leaves the bracket or stops shrinking. `unit` is a
    length over which the function is nearly linear.
    """
    target, *frozen = jnp.broadcast_arrays(target, start, low, high, unit)
    start, low, high, unit = lax.stop_gradient(frozen)

    def solve(residual: Callable[[Array], Array], start: Array) -> Array:
        def step(state: tuple) -> tuple:
            t, low, high, last, done, count = state
            error, slope = jax.jvp(residual, (t,), (jnp.ones_like(t),))
            low, high = jnp.where(error < 0, t, low), jnp.where(error > 0, t, high)
            newton = t - jnp.where(error == 0, 0, error / slope)
            good = (newton >= low) & (newton <= high) & (jnp.abs(newton - t) <= 0.8 * last)
            moved = jnp.where(good, newton, (low + high) / 2)
            size = jnp.abs(moved - t)
            # Newton's error is about the square of its last step.
            enough = unit * jnp.where(good, epsilon() ** 0.5, epsilon()) + epsilon() * jnp.abs(t)
            return jnp.where(done, t, moved), low, high, size, done | ~(size > enough), count + 1

        state = (jnp.clip(start, low, high), low, high, high - low, jnp.zeros(low.shape, bool), 0)
        return lax.while_loop(lambda s: ~s[4].all() & (s[5] < 200), step, state)[0]

    def divide(linear: Callable[[Array], Array], tangent: Array) -> Array:
        slope = linear(jnp.ones_like(tangent))
        return tangent / jnp.where(slope == 0, jnp.inf, slope)

    return lax.custom_root(lambda t: function(t) - target, start, solve, divide)


def implicit(function: Callable[[Array], Array], point: Array) -> Array:
    """The point, with the derivatives that keep `function` of it constant.

    Its Jacobian must be triangular or definite, so that elimination needs no pivoting.
    """
    size = len(point)

    def eliminate(k: Array, both: Array) -> Array:
        row = both[k] / jnp.where(both[k, k] == 0, jnp.inf, both[k, k])
        return (both - both[:, k, None] * row).at[k].set(row)

    def divide(linear: Callable[[Array], Array], tangent: Array) -> Array:
        both = jnp.hstack([jax.jacfwd(linear)(jnp.zeros(size)), jnp.eye(size)])
        return (lax.fori_loop(0, size, eliminate, both)[:, size:] * tangent).sum(1)

    return lax.custom_root(function, point, lambda _, start: start, divide)
