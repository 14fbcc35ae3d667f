"""The default optimiser: L-BFGS whose line search is spread over its steps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxcde.engine.arrays import epsilon

STRIDE = 1.0  # The longest step in any parameter. A longer one may leap onto a plateau.


class State(NamedTuple):
    anchor: Array  # The best point so far.
    value: Array
    gradient: Array
    memory: Any


def descent(tolerance: float, memory: int = 8) -> optax.GradientTransformationExtraArgs:
    """Each update takes one loss and gradient of a flat vector, and backs up if the loss rose.

    `optax.lbfgs` evaluates the loss inside its update, which compiles the loss twice more.
    """
    curvature = optax.scale_by_lbfgs(memory)

    def init(params: Array) -> State:
        return State(params, jnp.full((), jnp.inf), jnp.zeros_like(params), curvature.init(params))

    def update(gradient: Array, state: State, params: Array, *, value: Array, **_: Any) -> Any:
        taken = params - state.anchor
        slope = taken @ state.gradient
        noise = tolerance + 4 * epsilon() * abs(value)
        good = (value <= state.value + noise) & jnp.isfinite(gradient).all()

        # Where the loss curves down, or at the start, the memory knows nothing: go downhill.
        convex = taken @ (gradient - state.gradient) > 0
        kept = jax.tree.map(
            lambda a, b: jnp.where(convex, a, b), state.memory, curvature.init(params)
        )
        newton, remembered = curvature.update(gradient, kept, params)
        length = jnp.where(jnp.isinf(state.value), STRIDE / 2, 2 * abs(taken).max())
        downhill = gradient / jnp.maximum(abs(gradient).max(), 1e-37) * length
        step = -jnp.where(convex & (newton @ gradient > 0), newton, downhill)
        step = jnp.where(gradient == 0, 0, step)
        step /= jnp.maximum(abs(step).max() / STRIDE, 1)

        # The minimum of the parabola through what is known along the step that failed.
        back = jnp.nan_to_num(-slope / (2 * (value - state.value - slope)), nan=0.25)
        retreat = (jnp.clip(back, 0.1, 0.5) - 1) * taken
        moved = State(params, value, gradient, remembered)
        state = jax.tree.map(lambda a, b: jnp.where(good, a, b), moved, state)
        return jnp.where(good, step, retreat), state

    return optax.GradientTransformationExtraArgs(init, update)
