"""The two searches: on all rows until the loss settles, and so many steps on mini-batches."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxcde.engine.arrays import epsilon
from jaxcde.engine.pytree import static
from jaxcde.engine.shapes import Flag, Params, Rows, Scalar
from jaxcde.model import Model
from jaxcde.selection.descent import descent
from jaxcde.selection.search import Search, State, Step, Vector

IDLE_STEPS, OWN_IDLE_STEPS = 40, 3  # Without gain, before a user's optimiser or ours has settled.
FLAT = 1e-3  # The largest derivative at which a short step ends a search.
RATE, WARM_UP = 0.12, 6
GOLDEN = (5**0.5 - 1) / 2
REPORTED_BATCHES = 16  # The report's loss is exact if these hold every row, and else an estimate.
ENOUGH_STEPS = 30  # On mini-batches. Fewer must show a flat gradient to count as converged.
MEMORY, SHORT_MEMORY = 0.9, 0.7  # Adam's first decay rate.
USUAL_NORM = 4.0  # Of a cross-fitted gradient. To clip them all would bias their mean.


class Best(NamedTuple):
    point: Vector
    value: Scalar
    slope: Scalar  # The largest free derivative there.
    first: Array  # The loss and that derivative at the start.
    idle: Scalar  # Steps in a row that gained nothing.
    settled: Flag


class OnAllRows(Search):
    tolerance: float = static()

    def default_optimizer(self) -> optax.GradientTransformation:
        return descent(self.tolerance)

    def no_progress(self, point: Vector) -> Best:
        inf = jnp.full((), jnp.inf)
        return Best(point, inf, inf, jnp.zeros(2), jnp.zeros(()), jnp.zeros((), bool))

    def objective(self, model: Model, params: Params, state: State) -> tuple[Scalar, Scalar]:
        return self.loss(params, model), jnp.ones(())

    def record(self, state: State, step: Step) -> tuple[Vector, Best]:
        best, (value, _, gradient, moved), own = state.progress, step, self.optimizer is None
        slope = abs(gradient).max()
        first = jnp.where(state.steps == 0, jnp.stack([value, slope]), best.first)
        better = value < best.value + self.tolerance
        noise = max(4 * epsilon(), 1e-11) * jnp.maximum(abs(value), first[0] - value)
        # Our own optimiser overshoots on purpose, so such a step counts for less.
        backing_up = own & ~(value <= best.value + noise)
        idle = jnp.where(value < best.value - noise, 0, best.idle + jnp.where(backing_up, 1 / 4, 1))
        point, least, slope = (
            jnp.where(better, new, old) for new, old in zip((state.point, value, slope), best)
        )
        settled = (idle >= (OWN_IDLE_STEPS if own else IDLE_STEPS)) | ~jnp.isfinite(moved).all()
        if own:
            promised = gradient @ (state.point - moved) / 2
            # One steep direction, as at a floor, makes the steps in all the others short at first.
            settled |= (abs(moved - point).max() <= epsilon() ** 0.45) & (slope < FLAT)
            settled |= better & (abs(promised) < self.tolerance)
        return moved, Best(point, least, slope, first, idle, settled)

    def going(self, state: State) -> Flag:
        return ~state.progress.settled & (state.steps < self.max_steps)

    def outcome(self, state: State) -> tuple[Vector, Scalar, Flag]:
        best = state.progress
        # A user's optimiser may also stall by diverging, so its gradient must have dropped.
        most = 0.02 * best.first[1] + 1e-3 if self.optimizer else jnp.inf
        return best.point, best.value, best.settled & (best.slope < most)

    def true_loss(self, params: Params, state: State) -> Scalar:
        return self.loss(params, self.model)


def _adam(steps: Array, memory: float) -> optax.GradientTransformation:
    def rate(step: Array) -> Scalar:
        # Adam's first steps follow the gradient's sign, even where that is a rounding error.
        return RATE * jnp.minimum(((step + 1) / WARM_UP) ** 2, jnp.minimum(1, 2 - 2 * step / steps))

    return optax.adam(rate, b1=memory, b2=0.99, eps=1e-5)


class Totals(NamedTuple):
    ranking: Rows
    first: Array  # The first batch's loss and largest derivative, at the start.
    again: Scalar  # Its loss at the end.
    sums: (
        Array  # Over the batches that measure: the weight, then the loss and the gradient times it.
    )


class OnBatches(Search):
    """The last batches only measure, which saves compiling the loss a second time."""

    batch: int = static()
    learned: bool = static()

    noise = 0.1  # By how much one batch may lose while the whole sample gains.

    @property
    def batches(self) -> Array:
        return -(-self.surrogate.sample.live.sum() // self.batch)

    def default_optimizer(self) -> optax.GradientTransformation:
        return _adam(self.max_steps, MEMORY)

    def no_progress(self, point: Vector) -> Totals:
        return Totals(
            self.surrogate.sample.ranking(), jnp.zeros(2), jnp.zeros(()), jnp.zeros(2 + len(point))
        )

    def rows(self, state: State, turn: Array) -> tuple[Rows, Array]:
        """Every batch spans the range of y. No key is needed, and the rows' order cannot matter."""
        learning = state.steps < self.max_steps
        live = self.surrogate.sample.live.sum()
        batches = self.batches
        # Among more batches than it will take, the first few would all lean to low y.
        many = batches > jnp.where(learning, self.max_steps, REPORTED_BATCHES)
        start = jnp.where(batches > jnp.maximum(self.max_steps, REPORTED_BATCHES), 0.5, 0)
        offset = jnp.where(many, (start + turn * GOLDEN) % 1 * batches, turn)
        places = offset.astype(int) % batches + batches * jnp.arange(self.batch)
        return state.progress.ranking[places % live], places < live

    def objective(self, model: Model, params: Params, state: State) -> tuple[Scalar, Scalar]:
        turn = jnp.where(state.steps < self.max_steps, state.steps, state.steps - self.max_steps)
        return self.loss.on_batch(params, model, *self.rows(state, turn))

    def tamed(self, gradient: Vector) -> Vector:
        gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
        # One wild batch must not swamp Adam's running averages.
        return gradient / jnp.maximum(jnp.linalg.norm(gradient), 1) if self.learned else gradient

    def record(self, state: State, step: Step) -> tuple[Vector, Totals]:
        totals, learning = state.progress, state.steps < self.max_steps
        seen = jnp.concatenate([jnp.stack([1, step.value]), step.gradient])
        return jnp.where(learning, step.moved, state.point), Totals(
            totals.ranking,
            jnp.where(
                state.steps == 0, jnp.stack([step.value, abs(step.gradient).max()]), totals.first
            ),
            jnp.where(state.steps == self.max_steps, step.value, totals.again),
            totals.sums + jnp.where(learning, 0, step.weight * seen),
        )

    def going(self, state: State) -> Flag:
        return state.steps < self.max_steps + jnp.minimum(self.batches, REPORTED_BATCHES)

    def outcome(self, state: State) -> tuple[Vector, Scalar, Flag]:
        _, (value, slope), again, sums = state.progress
        flat = abs(sums[2:] / sums[0]).max() < 0.05 * slope + 0.01
        converged = (again < value + self.noise) & (flat | (self.max_steps >= ENOUGH_STEPS))
        return state.point, sums[1] / sums[0], converged

    def true_loss(self, params: Params, state: State) -> Scalar:
        def add(steps: Array, sums: Array) -> Array:
            value, weight = self.objective(self.model, params, state._replace(steps=steps))  # type: ignore[arg-type]
            return sums + weight * jnp.stack([value, 1])

        return jnp.divide(*lax.fori_loop(self.max_steps, state.steps, add, jnp.zeros(2)))


class OnFolds(OnBatches):
    """For a cross-fitted model. Rows take turns among its folds, and only blind ones measure."""

    @property
    def noise(self) -> Scalar:  # type: ignore[override]
        """The rows that tune a metric lose as the spread grows to suit the others."""
        return 1 + 10 / self.surrogate.sample.size

    def objective(self, model: Any, params: Params, state: State) -> tuple[Scalar, Scalar]:
        after = state.steps - self.max_steps  # At 0, the first batch is scored as it was at first.
        turn = jnp.where(after < 0, state.steps, jnp.maximum(after - 1, 0))
        rows, fresh = (jnp.roll(a, turn // self.batches) for a in self.rows(state, turn))
        fresh &= (after <= 0) | model.blind(rows)
        value, weight = self.loss.on_batch(params, model, rows, fresh)
        # Among many parameters, Adam's jitter alone raises the penalty. That is no divergence.
        penalty = lax.stop_gradient(model.replace(params=params).penalty()) * self.loss.robust  # type: ignore[attr-defined]
        return value - (after <= 0) * penalty, weight * (after != 0)

    def going(self, state: State) -> Flag:
        rounds = self.surrogate.folds * self.batches
        rounds = jnp.where(rounds > REPORTED_BATCHES, REPORTED_BATCHES // 2, rounds)
        return state.steps <= self.max_steps + rounds

    def default_optimizer(self) -> optax.GradientTransformation:
        return _adam(self.max_steps, SHORT_MEMORY)

    def tamed(self, gradient: Vector) -> Vector:
        return super().tamed(gradient / USUAL_NORM)
