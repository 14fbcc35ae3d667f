"""Code that runs in NumPy on concrete input, where it needs no compiling, and in JAX otherwise."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from jaxcde.engine.devices import home

with jax.core.eval_context():
    _UNTRANSFORMED = jax.extend.core.get_opaque_trace_state()


def traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def plain(*trees: Any) -> bool:
    """Whether this is a plain call: outside every transformation, and with nothing traced."""
    return jax.extend.core.get_opaque_trace_state() == _UNTRANSFORMED and not traced(trees)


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


def to_host(tree: Any) -> Any:
    """NumPy's view of what is concrete, on which nothing needs compiling."""
    return tree if traced(tree) else jax.tree.map(np.asarray, tree)


def to_device(tree: Any, sharding: Any = None) -> Any:
    """Cast on the host first, since a cast on the device is compiled. Leaves join any mesh."""
    sharding = None if traced(tree) else sharding or home(tree)
    leaves, structure = jax.tree.flatten(tree)
    moving = {
        k: leaf if isinstance(leaf, jax.Array) else np.array(leaf, jax.dtypes.result_type(leaf))
        for k, leaf in enumerate(leaves)
        if sharding or not isinstance(leaf, jax.Array)
    }
    moved = jax.device_put(moving, sharding)
    return jax.tree.unflatten(structure, [moved.get(k, leaf) for k, leaf in enumerate(leaves)])


def rearranged(function: Callable[[Any], Any], tree: Any) -> Any:
    """Index or reshape each leaf, on the host if it is concrete: JAX would compile each shape."""

    def apply(leaf: Any) -> Any:
        if traced(leaf) or not isinstance(leaf, jax.Array):
            return function(leaf)
        place = home(leaf) or (leaf.sharding if leaf.committed else None)
        with jax.ensure_compile_time_eval():
            return jax.device_put(function(np.asarray(leaf)), place)

    return jax.tree.map(apply, tree)


def blank(values: Any, bad: Any) -> Any:
    """NaN, or a count of 0, where `bad`, which covers the leading axes."""
    bad = bad.reshape(bad.shape + (1,) * (values.ndim - bad.ndim))
    return jnp.where(bad, jnp.nan if jnp.issubdtype(values.dtype, jnp.inexact) else 0, values)
