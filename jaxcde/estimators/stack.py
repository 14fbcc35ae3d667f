"""A weighted average of models, which is a model like any other."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.arguments import require
from jaxcde.data.columns import as_numbers
from jaxcde.data.reading import as_array
from jaxcde.distributions.blend import Blend, log_average
from jaxcde.engine.arrays import namespace, to_device, to_host, traced
from jaxcde.engine.linear import weighted_sum
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import program
from jaxcde.engine.pytree import same_structure, static
from jaxcde.engine.shapes import Covariates, PerRow, Rows, Scalar
from jaxcde.engine.tiles import map_items
from jaxcde.model import (
    Densities,
    DensityModel,
    Model,
    SearchSpace,
    brief,
    moved_to,
    runnable,
)

SHARE_LIMIT = 20.0  # Of a log share.
LOWEST_SCORE = -1e4
MISSED = 10  # Nats behind the stack, from which a member has missed a row.
EM_STEPS = 300
RELEVANCE_ROWS, RELEVANCE_SAMPLE = 127, 4096
SHUFFLE = 49  # A stride that sends each of those rows far along the ranking.


class Stack(DensityModel):
    """`params` holds the members' parameters and the logarithms of their shares."""

    bare: tuple[Any, ...]  # The members, without the sample and the parameters.
    separately: bool = static(default=False)  # Whether each member has its own loss's gradient.

    @property
    def members(self) -> tuple[Any, ...]:
        each = zip(self.bare, self.params["members"], self.sample.parts)
        return tuple(
            member.replace(sample=self.sample.replace(parts=parts), params=params)
            for member, params, parts in each
        )

    @property
    def shares(self) -> Float[Array, " members"]:
        return jax.nn.softmax(self.params["shares"])

    @property
    def bandwidths(self) -> tuple[Any, ...]:
        return tuple(member.bandwidths for member in self.members)

    @property
    def learned(self) -> bool:  # type: ignore[override]
        return any(member.learned for member in self.bare) and not self._needs_all_rows

    @property
    def _needs_all_rows(self) -> bool:
        """A member that came tuned knows its rows by their positions."""
        return any(member.tuned for member in self.bare)

    @property
    def closed_forms(self) -> set[str]:
        return {"expect"}.intersection(*(member.closed_forms for member in self.members))

    def densities(self, robust: bool = False) -> Densities:
        makers, shares = [member.densities(robust) for member in self.members], self.shares
        return lambda x, row=None, tied=False: Blend([at(x, row, tied) for at in makers], shares)

    def reweighted(self, weights: PerRow) -> Self:
        bare = _bare([member.reweighted(weights) for member in self.members])
        return super().reweighted(weights).replace(bare=bare)

    def prepared(self) -> Self:
        return self.replace(bare=_bare([member.prepared() for member in self.members]))

    def scores(self, rows: Rows | None, robust: bool) -> Float[Array, "members batch"]:
        return jnp.stack([member.left_out(rows, robust) for member in self.members])

    def left_out(self, rows: Rows | None, robust: bool) -> Float[Array, " batch"]:
        if not self.separately:
            return log_average(self.scores(rows, robust), self.shares)
        # Fitted together, the members would overfit. Nor must a row that one misses drive it.
        scores = jnp.maximum(self.scores(rows, robust), LOWEST_SCORE)
        frozen = jax.lax.stop_gradient(scores)
        value = log_average(frozen, self.shares)
        return value + jnp.where(frozen > value - MISSED, scores - frozen, 0).mean(0)

    def nearby(self, x: Covariates) -> tuple[Scalar, Scalar]:
        density, near = weighted_sum(
            self.shares, jnp.array([member.nearby(x) for member in self.members])
        )
        return density, near

    def penalty(self) -> Scalar:
        lean = self.params["shares"] - self.params["shares"].mean()
        own = sum(member.penalty() for member in self.members) / len(self.bare)
        return own + (lean * lean).sum() / self.sample.size

    def search_space(self) -> SearchSpace:
        each = SearchSpace(*zip(*(member.search_space() for member in self.members)))  # type: ignore[arg-type]
        return SearchSpace(
            low={"members": each.low, "shares": -SHARE_LIMIT},
            high={"members": each.high, "shares": SHARE_LIMIT},
            collapsed={"members": each.collapsed, "shares": -np.inf},
            reference={"members": each.reference, "shares": 0.0},
            restarts=[],
            surrogate=self.replace(bare=_bare(each.surrogate)),
            batch_surrogate=self.replace(bare=_bare(each.surrogate), separately=True),
            batched=any(each.batched),  # type: ignore[arg-type]
        )

    def details(self) -> list[str]:
        lines = [f"{share:4.0%} {m.name}" for share, m in zip(self.shares.tolist(), self.members)]
        if self.sample.x.width > 1:
            few = len(self.sample) <= RELEVANCE_SAMPLE
            whole = few or self._needs_all_rows
            model = self if whole else moved_to(self, self.sample.thinned(RELEVANCE_SAMPLE))
            relevance, names = np.asarray(_relevance(runnable(model))), self.sample.x.names("x")
            order = [k for k in np.argsort(-relevance) if relevance[k] > 0.05 * max(1, *relevance)]
            lines.append(
                "covariates that matter, most first: "
                + (brief([names[k] for k in order]) or "none")
            )
        return lines


@program()
def _relevance(model: Stack) -> Float[Array, " d"]:
    """For each covariate, the nats that left-out rows lose if it is shuffled among them."""
    sample, at, steps = model.sample, model.densities(True), np.arange(RELEVANCE_ROWS)
    rows = sample.ranking()[(steps / steps[-1] * (sample.live.sum() - 1)).astype(int)]
    x, y = sample.x.values, sample.y.values

    def score(index: Array) -> Scalar:
        column, k = jnp.divmod(index, len(rows))
        row, donor = rows[k], rows[k * SHUFFLE % len(rows)]
        point = jnp.where(jnp.arange(x.shape[1]) == column - 1, x[donor], x[row])
        return at(point, row, True).log_density(y[row])

    scores = map_items(score, jnp.arange((x.shape[1] + 1) * len(rows)), model.cost).reshape(
        -1, len(rows)
    )
    return jnp.clip(scores[0] - scores[1:], -MISSED, MISSED).mean(1)


def _bare(members: Any) -> tuple[Model, ...]:
    return tuple(member.replace(sample=None, params=None) for member in members)


@usual_modes()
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
    if not members or not all(isinstance(m, DensityModel) and m.proper for m in members):
        raise ValueError('members must be one or more densities with form="proper".')
    samples = [m.sample.replace(parts=None) for m in members]
    checks = [m.sample.valid for m in members]
    if any(each.x.absent is None for each in samples):
        samples = [each.replace(x=each.x.closed()) for each in samples]
    if not all(each.y.pieces for each in samples):
        samples = [each.replace(y=each.y.whole()) for each in samples]
    sample = samples[0]
    for other in samples[1:]:
        same = same_structure(other, sample) and len(other) == len(sample)
        pairs = (
            zip(*(jax.tree.leaves(to_host(s.replace(valid=None))) for s in (sample, other)))
            if same
            else ()
        )
        differs = (
            sum((~namespace(a, b).isclose(a, b, atol=1e-5)).any() for a, b in pairs if a is not b)
            if same
            else 1
        )
        require(
            differs,
            "members must share their data, weights, kinds, support, atoms and censoring.",
            checks,
        )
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
        sample.replace(valid=valid, parts=tuple(member.sample.parts for member in members)),
        {"members": tuple(member.params for member in members), "shares": to_device(logs)},
        _bare(members),
    )
    return (
        model
        if shares is not None
        else model.replace(params=model.params | {"shares": _weigh(runnable(model))})
    )


@program()
def _weigh(model: Stack) -> Array:
    """The best log shares, by expectation maximisation."""
    scores = jnp.maximum(model.scores(None, True).T, LOWEST_SCORE)
    weights = model.sample.probabilities[:, None]

    def step(_: Array, logs: Array) -> Array:
        return jnp.log((weights * jax.nn.softmax(scores + logs)).sum(0) + 1e-12)

    return jax.lax.fori_loop(0, EM_STEPS, step, model.params["shares"])
