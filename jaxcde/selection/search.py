"""One loop that moves the parameters, as a vector, until its rule says to stop."""

import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float
from tqdm import tqdm

from jaxcde.data.frames import frame
from jaxcde.engine.arrays import plain, traced
from jaxcde.engine.dispatch import BATCHED_TILES
from jaxcde.engine.programs import program
from jaxcde.engine.pytree import Pytree, static
from jaxcde.engine.shapes import Flag, Params, Scalar
from jaxcde.engine.tiles import map_tiles, patch, tile_size, vmap_in_tiles
from jaxcde.model import Model
from jaxcde.selection.losses import LeaveOneOut, Loss

Vector = Float[Array, " params"]
HISTORY = 256
LEG = 4  # Steps between two looks at a long search. Not a time, which processes would disagree on.
STRAGGLING = 2**14  # Pairs: the least that a search is charged for under `vmap`.
PATIENCE = 2.0  # Seconds before the bar appears.


class Report(NamedTuple):
    """How a search ended."""

    loss: Scalar  # At the returned parameters.
    steps: Array
    converged: Flag
    at_bound: Flag  # Whether a bandwidth collapsed to the smallest that the arithmetic allows.
    history: Float[Array, "256"]  # The loss at each of the first steps, then NaN.

    def to_frame(self, backend: str = "pandas") -> Any:
        """The loss at each step in `history`, in "pandas", "polars" or "pyarrow"."""
        if np.ndim(self.loss):
            raise ValueError("This is a batch of reports. Take one of them with jax.tree.map.")
        history = np.asarray(self.history)[: int(self.steps)]
        return frame({"step": np.arange(1, len(history) + 1), "loss": history}, backend)

    def __repr__(self) -> str:
        if traced(self) or not isinstance(self.loss, Array) or self.loss.ndim:
            return f"Report(loss={self.loss}, steps={self.steps}, converged={self.converged}, ...)"
        ending = "converged" if self.converged else "did not converge"
        bound = ", with a bandwidth at its lower limit" if self.at_bound else ""
        return f"Report: {ending} in {self.steps} steps to a loss of {self.loss:.6g}{bound}"


class State(NamedTuple):
    point: Vector
    memory: Any  # The optimiser's.
    steps: Array
    history: Array
    progress: Any  # The stopping rule's.


class Step(NamedTuple):
    """What one step saw and did."""

    value: Scalar
    weight: Scalar  # Of the rows that it scored.
    gradient: Vector
    moved: Vector


class Search(Pytree):
    """A subclass says which rows a step scores, and when to stop."""

    surrogate: Model
    model: Model | None  # If its loss is not the surrogate's.
    low: Vector  # The same as `high` where a parameter is held.
    high: Vector
    collapsed: Vector
    max_steps: Array
    optimizer: Any = static()
    loss: Loss = static()

    def default_optimizer(self) -> optax.GradientTransformation:
        raise NotImplementedError

    def no_progress(self, point: Vector) -> Any:
        raise NotImplementedError

    def objective(self, model: Model, params: Params, state: State) -> tuple[Scalar, Scalar]:
        """This step's loss, and the weight of its rows."""
        raise NotImplementedError

    def tamed(self, gradient: Vector) -> Vector:
        """What the optimiser is told of the gradient."""
        return gradient

    def record(self, state: State, step: Step) -> tuple[Vector, Any]:
        """The next point, and the progress."""
        raise NotImplementedError

    def going(self, state: State) -> Flag:
        raise NotImplementedError

    def outcome(self, state: State) -> tuple[Vector, Scalar, Flag]:
        """The point to return, its loss, and whether the search converged."""
        raise NotImplementedError

    def true_loss(self, params: Params, state: State) -> Scalar:
        raise NotImplementedError

    def _params(self, point: Vector) -> Params:
        return ravel_pytree(self.surrogate.params)[1](point)

    def _view(self, vector: Vector) -> Any:
        """A user's optimiser sees the parameters as a pytree, in case it treats leaves apart."""
        return self._params(vector) if self.optimizer else vector

    def _optimizer(self) -> optax.GradientTransformationExtraArgs:
        return optax.with_extra_args_support(self.optimizer or self.default_optimizer())

    def start(self) -> State:
        point = jnp.clip(ravel_pytree(self.surrogate.params)[0], self.low, self.high)
        memory, history = self._optimizer().init(self._view(point)), jnp.full(HISTORY, jnp.nan)
        return _firm(State(point, memory, jnp.zeros((), int), history, self.no_progress(point)))

    def step(self, state: State) -> State:
        point, unit = state.point, self.loss.unit(self.surrogate)

        def objective(params: Params) -> tuple[Scalar, Scalar]:
            value, weight = self.objective(self.surrogate, params, state)
            return value / unit, weight

        (value, weight), gradient = jax.value_and_grad(objective, has_aux=True)(self._params(point))
        gradient = jnp.where(self.low < self.high, ravel_pytree(gradient)[0], 0)
        blocked = ((point <= self.low) & (gradient > 0)) | ((point >= self.high) & (gradient < 0))
        gradient = jnp.where(blocked, 0, gradient)
        slope = self._view(self.tamed(gradient))
        updates, memory = self._optimizer().update(
            slope,
            state.memory,
            self._view(point),
            value=value,
            grad=slope,
            value_fn=lambda p: objective(p)[0],
        )
        moved = jnp.clip(point + ravel_pytree(updates)[0], self.low, self.high)
        point, progress = self.record(state, Step(value, weight, gradient, moved))
        seen = jnp.where(state.steps < self.max_steps, value * unit, jnp.nan)
        return _firm(
            State(point, memory, state.steps + 1, state.history.at[state.steps].set(seen), progress)
        )

    def finish(self, state: State) -> tuple[Params, Report]:
        point, value, converged = self.outcome(state)
        params, value = self._params(point), value * self.loss.unit(self.surrogate)
        if self.model is not None:
            value = lax.cond(
                self.going(state), lambda: value, lambda: self.true_loss(params, state)
            )
        value = jnp.where(self.surrogate.sample.valid, value, jnp.nan)
        steps, at_bound = jnp.minimum(state.steps, self.max_steps), (point < self.collapsed).any()
        return params, Report(
            value, steps, converged & jnp.isfinite(value), at_bound, state.history
        )


def _firm(state: State) -> State:
    """A weakly typed leaf that turns strong would compile the second leg again."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(jnp.result_type(leaf)), state)


def run(search: Search, long: bool, total: int | None) -> tuple[Params, Report]:
    """In one go, or if it is `long` in legs, which show progress and can be interrupted."""
    if not (long and plain(search)):
        return _leg(search, None)[1]
    shown = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    state, going = _start(search), True
    with tqdm(
        desc="Tuning", total=total, unit="step", delay=PATIENCE, leave=False, disable=not shown
    ) as bar:
        while going:
            state, (params, report), going = _leg(search, state)
            bar.update(int(report.steps) - bar.n)
    return params, report


_start = program()(Search.start)


@program()
def _leg(search: Search, state: State | None) -> tuple[State, tuple[Params, Report], Flag]:
    """A few steps from a state, or without one the whole search."""

    def advance(search: Search) -> Any:
        first, stop = (search.start(), jnp.inf) if state is None else (state, state.steps + LEG)
        last = lax.while_loop(lambda s: search.going(s) & (s.steps < stop), search.step, first)
        return _ended(search, last)

    if state is None and isinstance(search.loss, LeaveOneOut):
        advance = vmap_in_tiles(advance, _at_once, _in_turns)
    return lax.stop_gradient(advance(lax.stop_gradient(search)))


def _ended(search: Search, state: State) -> Any:
    return state, search.finish(state), search.going(state)


def _at_once(search: Search) -> int:
    """The last few searches run alone, and a large batch would waste its other places on them."""
    return tile_size() // max(len(search.surrogate.sample) ** 2 // BATCHED_TILES, STRAGGLING)


def _in_turns(searches: Search, count: int) -> Any:
    """Many searches under `vmap`. Only those still going take a step, so many at a time."""
    going = jax.vmap(lambda search, state: search.going(state))
    step = jax.vmap(lambda both: both[0].step(both[1]))
    states = lax.while_loop(
        lambda states: going(searches, states).any(),
        lambda states: patch(step, (searches, states), going(searches, states), states, count),
        jax.vmap(Search.start)(searches),
    )
    return map_tiles(jax.vmap(lambda both: _ended(*both)), (searches, states), count)
