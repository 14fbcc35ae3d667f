"""`jit`, in haste on the CPU for input so small that compiling is nearly all of its time."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxcde.engine.arrays import to_device, traced

LONGEST = 200  # Axis of any argument.
HASTE: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    HASTE["xla_cpu_use_fusion_emitters"] = False


def prompt_jit(*static: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        usual = jax.jit(function, static_argnums=static)
        hasty = jax.jit(function, static_argnums=static, compiler_options=HASTE)

        @functools.wraps(function)
        def either(*arguments: Any) -> Any:
            leaves = jax.tree.leaves([a for k, a in enumerate(arguments) if k not in static])
            small = all(max(getattr(a, "shape", ()), default=0) <= LONGEST for a in leaves)
            # Only an outermost `jit` takes options. Within another, even a constant is traced.
            if not small or traced(leaves, jax.device_put(False)):
                return usual(*arguments)
            if jax.default_backend() == "cpu":
                return hasty(*arguments)
            placed = any(getattr(leaf, "committed", False) for leaf in leaves)
            if placed or "cpu" not in (jax.config.values["jax_platforms"] or "cpu"):
                return usual(*arguments)
            with jax.default_device("cpu"):  # A GPU's compiler takes five times as long.
                out = jax.device_get(hasty(*arguments))
            return to_device(out)

        return either

    return decorate
