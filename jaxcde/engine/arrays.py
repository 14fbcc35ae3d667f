"""Code that runs in NumPy on concrete input, where it needs no compiling, and in JAX otherwise."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcde.engine.devices import home


def traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, else `numpy`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def compiled_if_traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `grad` or `vmap` alone, JAX would otherwise compile each operation by itself."""
    compiled = jax.jit(function)

    @functools.wraps(function)
    def either(*arguments: Any) -> Any:
        return (function if namespace(arguments) is np else compiled)(*arguments)

    return either


def real() -> np.dtype:
    """float32, or float64 when x64 is on."""
    return jax.dtypes.canonicalize_dtype(float)


def epsilon() -> float:
    return float(np.finfo(real()).eps)


def within(values: Any, low: Any, high: Any) -> Any:
    """Like `clip`, but a value on a bound keeps its whole derivative."""
    xp = namespace(values, low, high)
    return xp.where(values < low, low, xp.where(values > high, high, values))


def wrap(step: Any, period: Any) -> Any:
    """The shortest way round a circle."""
    return step - period * jnp.round(step / period)


def to_device(tree: Any) -> Any:
    """Cast on the host first, since a cast on the device is compiled. Leaves join any mesh."""
    sharding = None if traced(tree) else home(tree)

    def move(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array):
            return leaf if sharding is None else jax.device_put(leaf, sharding)
        leaf = np.asarray(leaf)
        return jax.device_put(leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype)), sharding)

    return jax.tree.map(move, tree)
