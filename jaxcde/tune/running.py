"""Runs a search: in one program, or in short legs that show progress and can be interrupted."""

import sys
from typing import Any

import jax
from jax import Array, lax
from tqdm import tqdm

from jaxcde.engine.arrays import traced
from jaxcde.engine.compiling import prompt_jit
from jaxcde.engine.tiles import tile_size, vmap_in_tiles
from jaxcde.model import Model
from jaxcde.tune.losses import loo_loss
from jaxcde.tune.search import Method, Report, Search

LEG = 4  # Steps. Not a time, since all processes must run the same legs.
PATIENCE = 2.0  # Seconds before the bar appears.


@prompt_jit(0, 1)
def at_once(kind: type[Search], method: Method, model: Model, steps: Array) -> tuple[Any, Report]:
    def run(item: tuple[Model, Array]) -> tuple[Any, Report]:
        search = kind(method, *item)
        return search.finish(lax.while_loop(search.going, search.step, search.start()))

    if method.loss is loo_loss and not method.batch:  # Few searches wait less for their slowest.
        run = vmap_in_tiles(run, lambda item: tile_size() // len(item[0].sample) ** 2)
    return lax.stop_gradient(run((lax.stop_gradient(model), steps)))


def in_legs(kind: type[Search], method: Method, model: Model, steps: int) -> tuple[Any, Report]:
    state, going = _start(kind, method, model, steps), True
    if traced(state):
        return at_once(kind, method, model, steps)
    shown = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    total = steps if method.batch else None
    with tqdm(
        desc="Tuning", total=total, unit="step", delay=PATIENCE, leave=False, disable=not shown
    ) as bar:
        while going:
            state, going = _leg(kind, method, model, steps, state)
            bar.update(min(int(state.steps), steps) - bar.n)
    return _finish(kind, method, model, steps, state)


@jax.jit(static_argnums=(0, 1))
def _start(kind: type[Search], method: Method, model: Model, steps: Array) -> Any:
    return _firm(kind(method, model, steps).start())


@jax.jit(static_argnums=(0, 1))
def _leg(kind: type[Search], method: Method, model: Model, steps: Array, state: Any) -> Any:
    search, stop = kind(method, model, steps), state.steps + LEG
    state = lax.while_loop(lambda s: search.going(s) & (s.steps < stop), search.step, state)
    return _firm(state), search.going(state)


@jax.jit(static_argnums=(0, 1))
def _finish(kind: type[Search], method: Method, model: Model, steps: Array, state: Any) -> Any:
    return kind(method, model, steps).finish(state)


def _firm(state: Any) -> Any:
    """A weakly typed leaf that turns strong would compile the second leg again."""
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)
