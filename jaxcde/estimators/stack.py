"""A weighted average of models, which is a model like any other."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.columns import as_numbers
from jaxcde.data.intake import require
from jaxcde.data.reading import as_array
from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import namespace, to_device, traced
from jaxcde.engine.compiling import prompt_jit
from jaxcde.engine.pytree import same_structure
from jaxcde.engine.tiles import map_items
from jaxcde.laws.base import Law
from jaxcde.laws.blend import Blend, log_average
from jaxcde.model import Model, brief


class Stack(Model):
    """`params` holds the members' parameters and the logarithms of their shares."""

    bare: tuple[Model, ...]  # The members, without the sample and the parameters.

    @property
    def members(self) -> tuple[Model, ...]:
        pairs = zip(self.bare, self.params["members"])
        return tuple(member.replace(sample=self.sample, params=params) for member, params in pairs)

    @property
    def shares(self) -> Array:
        return jax.nn.softmax(self.params["shares"])

    @property
    def bandwidths(self) -> tuple[Any, ...]:
        return tuple(member.bandwidths for member in self.members)

    @property
    def learned(self) -> bool:  # type: ignore[override]
        return any(member.learned for member in self.bare)

    @property
    def batched(self) -> bool:
        return any(member.batched for member in self.members)

    def _average(self, ask: Callable[[Model], Any]) -> Any:
        answers = [ask(member) for member in self.members]
        return jax.tree.map(lambda *a: sum(s * v for s, v in zip(self.shares, a)), *answers)

    def moved_to(self, sample: Sample) -> Self:
        members = [member.moved_to(sample) for member in self.members]
        params = self.params | {"members": tuple(member.params for member in members)}
        return self.replace(sample=sample, params=params, bare=_bare(members))

    def laws(self, robust: bool = False) -> Callable[..., Law]:
        makers, shares = [member.laws(robust) for member in self.members], self.shares
        smooth = not self.sample.y.columns[0].levels
        return lambda *where: Blend([make(*where) for make in makers], shares, smooth)

    def scores(self, robust: bool, rows: Array | None = None) -> Array:
        return jnp.stack([member.left_out(robust, rows) for member in self.members])

    def left_out(self, robust: bool, rows: Array | None = None) -> Array:
        return log_average(self.scores(robust, rows), self.shares)

    def lessons(self, rows: Array) -> tuple[Array, Array]:
        """Each member learns to be right by itself. Fitted together, they would overfit."""
        scores = jnp.maximum(self.scores(True, rows), -1e4)
        frozen = jax.lax.stop_gradient(scores)
        value = log_average(frozen, self.shares)
        # A row that one member misses by far must not drive that member.
        return value, value + jnp.where(frozen > value - 10, scores - frozen, 0).mean(0)

    def nearby(self, x: Array) -> tuple[Array, Array]:
        return self._average(lambda member: member.nearby(x))

    def penalty(self) -> Array:
        lean = self.params["shares"] - self.params["shares"].mean()
        own = sum(member.penalty() for member in self.members) / len(self.bare)
        return own + (lean * lean).sum() / self.sample.size

    def limits(self) -> tuple[Any, Any]:
        low, high = zip(*(member.limits() for member in self.members))
        return {"members": low, "shares": -20.0}, {"members": high, "shares": 20.0}

    def collapsed(self) -> Array:
        return jnp.stack([member.collapsed() for member in self.members]).any()

    def movable(self, fixed: Collection[str]) -> Any:
        keys = {key for params in self.params["members"] for key in params} | {"members", "shares"}
        if unknown := [key for key in fixed if key not in keys]:
            raise ValueError(f"fixed names {unknown}. For this model, pass some of {sorted(keys)}.")
        held = keys if "members" in fixed else fixed
        free = tuple(m.movable([key for key in held if key in m.params]) for m in self.members)
        return {"members": free, "shares": "shares" not in fixed}

    def stand_in(self) -> Self:
        return self.replace(bare=tuple(member.stand_in() for member in self.bare))

    @prompt_jit()
    def relevance(self) -> Array:
        """For each covariate, the nats that left-out rows lose if it is shuffled among them."""
        model = self.moved_to(self.sample.thinned(4096)) if len(self.sample) > 4096 else self
        sample, laws = model.sample, model.laws(True)
        places = (jnp.linspace(0, 1, 127) * (sample.live.sum() - 1)).astype(int)
        rows = sample.ranking()[places]
        x, donors = sample.x.values, rows[jnp.arange(127) * 49 % 127]

        def score(column: Array) -> Array:
            points = jnp.where(jnp.arange(x.shape[1]) == column, x[donors], x[rows])
            return map_items(
                lambda i: laws(*i, True).log_density(sample.y.values[i[1]]), (points, rows)
            )

        scores = jax.lax.map(score, jnp.arange(-1, x.shape[1]))
        return jnp.clip(scores[0] - scores[1:], -10, 10).mean(1)

    def details(self) -> list[str]:
        lines = [f"{share:4.0%} {m.name}" for share, m in zip(self.shares.tolist(), self.members)]
        if self.sample.x.width > 1:
            relevance, names = np.asarray(self.relevance()), self.sample.x.names("x")
            order = [k for k in np.argsort(-relevance) if relevance[k] > 0.05 * max(1, *relevance)]
            lines.append(
                "covariates that matter, most first: "
                + (brief([names[k] for k in order]) or "none")
            )
        return lines


def _bare(members: Sequence[Model]) -> tuple[Model, ...]:
    return tuple(member.replace(sample=None, params=None) for member in members)


def stack(members: Sequence[Model], shares: Any = None) -> Stack:
    """The average of proper densities of the same data, weighted by `shares`.

    By default the shares maximise the leave-one-out likelihood. The result has `members` and
    `shares`. In `select`, `fixed` may also name "members" or "shares".

    >>> import jaxcde as cde
    >>> models = [cde.kernel_density([1, 2, 4, 5, 9], bandwidths={"x": h}) for h in (0.01, 3)]
    >>> print(cde.stack(models).shares.round(2))
    [0. 1.]
    """
    members = tuple(members)
    if not members or not all(
        isinstance(m, Model) and m.proper and not m.regression for m in members
    ):
        raise ValueError('members must be one or more densities with form="proper".')
    sample, checks = members[0].sample, [member.sample.valid for member in members]
    for other in (member.sample for member in members if member.sample is not sample):
        same = same_structure(other, sample) and len(other) == len(sample)
        pairs = (
            zip(*(jax.tree.leaves(s.replace(valid=None)) for s in (sample, other))) if same else ()
        )
        differs = sum((~jnp.isclose(a, b, atol=1e-5)).any() for a, b in pairs) if same else 1
        require(differs, "members must share their data, weights, kinds and support.", checks)
    if shares is not None:
        shares = as_numbers(as_array(shares, "shares"), "shares")
        wrong = shares.shape != (len(members),) or ~(
            (shares >= 0).all() & (shares.sum() > 0) & (shares.sum() < np.inf)
        )
        require(
            wrong, f"shares must be {len(members)} numbers, none negative and not all 0.", checks
        )
    logs = (
        np.zeros(len(members))
        if shares is None
        else namespace(shares).log(shares / shares.sum() + 1e-12)
    )
    valid = jnp.stack(checks).all() if traced(checks) else sample.valid
    model = Stack(
        sample.replace(valid=valid),
        {"members": tuple(member.params for member in members), "shares": to_device(logs)},
        _bare(members),
    )
    return (
        model
        if shares is not None
        else model.replace(params=model.params | {"shares": _weigh(model)})
    )


@jax.jit
def _weigh(model: Stack) -> Array:
    """The best log shares, by expectation maximisation."""
    scores, weights = jnp.maximum(model.scores(True).T, -1e4), model.sample.shares[:, None]

    def step(_: Array, logs: Array) -> Array:
        return jnp.log((weights * jax.nn.softmax(scores + logs)).sum(0) + 1e-12)

    return jax.lax.fori_loop(0, 300, step, model.params["shares"])
