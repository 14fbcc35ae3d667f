"""The protocol that selection, queries and inference rely on."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxcde.data.sample import Sample
from jaxcde.distributions.density import Density
from jaxcde.engine.arrays import plain, to_device, to_host, traced
from jaxcde.engine.devices import sharded_map
from jaxcde.engine.pytree import Pytree
from jaxcde.engine.shapes import Covariates, Params, PerRow, Responses, Row, Rows, Scalar
from jaxcde.engine.term import Term
from jaxcde.engine.tiles import map_items
from jaxcde.kernels.product import NARROW


class SearchSpace(NamedTuple):
    """What a search needs to know of a model. Each tree has a leaf for each of `params`."""

    low: Params
    high: Params
    collapsed: Params  # Below these, a bandwidth is as small as the arithmetic allows.
    reference: Params  # The rule of thumb, which says how they move with the number of rows.
    restarts: list[Params]  # From these, a search may reach a better minimum.
    surrogate: "Model"  # The model, or one with its parameters whose loss is smooth.
    batch_surrogate: "Model"  # The same, with the gradient that mini-batches should follow.
    batched: bool  # Whether mini-batches tune it best, for its many parameters or its many rows.
    floor: Params = None  # Lower limits, if there are any, above which it has no `penalty`.
    steps: Any = None  # That a cross-fitted search takes.
    noise: float = 0.0  # A gain in the likelihood so small ends a search.
    cheap: bool = False  # Whether a step costs little, however many the rows are.


class Model(Pytree):
    """A sample and smoothing parameters.

    `params` is the unconstrained, unit-free pytree that an optimiser moves, and
    `replace(params=...)` returns the moved model. Its layout is private: read `bandwidths`.
    """

    sample: Sample
    params: Params

    learned = False  # Whether it has many parameters besides its bandwidths.
    tuned = False  # Whether its constructor has done what `fit` would.
    folds = 0  # If it is cross-fitted, its sets of parameters. Its `batch_surrogate` has `blind`.

    @property
    def bandwidths(self) -> Any:
        """The bandwidths in the data's units, as the constructor takes them."""
        raise NotImplementedError

    def left_out(self, rows: Rows | None, robust: bool) -> Float[Array, "batch ..."]:
        """For these rows or all, the log-density without that row; for a regression, residuals."""
        raise NotImplementedError

    def penalty(self) -> Scalar:
        """What the default loss adds to keep the parameters from a degenerate fit."""
        raise NotImplementedError

    def search_space(self) -> SearchSpace:
        raise NotImplementedError

    def stand_ins(self) -> dict[str, "Model"]:
        """If its likelihood is best tuned in parts, a model for each key of `params`."""
        return {}

    @property
    def queried(self) -> Self:
        """What answers its queries: itself, unless it has put off work that they do not need."""
        return vars(self).get("_queried", self)

    def binned(self) -> Self | None:
        """A concrete model whose loss comes from a histogram of the rows, if one serves."""
        return None

    def reweighted(self, weights: PerRow) -> Self:
        """With other row weights and the same bandwidths, as in a bootstrap draw."""
        return self.replace(sample=self.sample.replace(weights=weights))

    def details(self) -> list[str]:
        """The lines that its printed form ends with."""
        return []

    @property
    def cost(self) -> int:
        """How many numbers one x makes it hold at a time."""
        width, degree = self.sample.x.width, getattr(self, "degree", 0)
        return len(self.sample) * (
            (width + 1) ** min(degree, 2) if degree else width if width > NARROW else 1
        )

    @property
    def name(self) -> str:
        return re.sub(r"(?<=.)([A-Z])", r"_\1", type(self).__name__).lower()

    def __repr__(self) -> str:
        if not printable(self):
            return f"<{self.name}, traced or batched>"
        x, y, rows = self.sample.x, self.sample.y, int(to_host(self.sample.live).sum())
        columns = (
            f"{brief(y.names('y'))} given {brief(x.names('x'))}" if x.width else brief(y.names("x"))
        )
        head = f"{self.name} of {columns}, on {rows:,} rows"
        return "\n  ".join([head, *y.nature("y" if x.width else "x"), *self.details()])


class Densities(Protocol):
    def __call__(self, x: Covariates, row: Row | None = None, tied: bool = False) -> Density:
        """Without `row`, if there is one. If `tied`, y is resolved no finer than it was there."""


class Lattice(Protocol):
    """Stands in for the rows in a large job."""

    @property
    def pointwise(self) -> bool:
        """Whether it has `density`."""

    def density(self, x: Float[Array, "k d"], y: Responses, slack: float) -> Term:
        """At pairs of points, to a small share of itself or to `slack`."""

    def densities(self) -> Callable[[Covariates], tuple[Density, Array]] | None:
        """If it can give one, the map from an x to its density and whether that is good."""


class DensityModel(Model):
    """A model of the whole distribution of y, and not of its mean alone."""

    @property
    def proper(self) -> bool:
        """Whether the density is sure to be non-negative, with a mass of 1."""
        return True

    @property
    def closed_forms(self) -> set[str]:
        """Which of "quantile" and "expect" its densities answer faster than a table is made."""
        return set()

    def densities(self, robust: bool = False) -> Densities:
        """Do the work that all x share. If `robust`, a row that is left out takes its copies."""
        raise NotImplementedError

    def lattice(self, pairs: float) -> Lattice | None:
        """A lattice, if one serves a job of so many exact kernels."""
        return None

    def prepared(self) -> Self:
        """A copy that holds whatever is too dear to work out for each query."""
        return self

    def left_out(self, rows: Rows | None, robust: bool) -> Float[Array, " batch"]:
        def scorer(model: DensityModel) -> Callable[[Row], Scalar]:
            at, x, y = model.densities(robust), model.sample.x, model.sample.y.values
            return lambda row: at(x.with_gaps(row), row, robust).log_density(y[row])

        return each_row(self, scorer, rows)

    @functools.cached_property
    def _runnable(self) -> Self:
        with jax.core.eval_context():  # Also when a caller's `jit` closes over the model.
            return padded(self).prepared()


def runnable(model: Any) -> Any:
    """What a query's program takes. A model cannot change, so that is worked out only once."""
    if traced(model):
        return model
    return model._runnable if isinstance(model, DensityModel) else padded(model)


def remembered(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For dear work on a model. It cannot change, so it keeps what a plain call found."""

    @functools.wraps(function)
    def call(model: Any) -> Any:
        if not plain(model):
            return function(model)
        if (name := f"_{function.__name__}") not in vars(model):
            vars(model)[name] = function(model)
        return vars(model)[name]

    return call


def padded(model: Any) -> Any:
    return model.replace(sample=model.sample.padded(model.learned))


def moved_to(model: Any, sample: Sample) -> Any:
    """The model on more or fewer rows, with its bandwidths moved as the rule of thumb moves."""
    before, after = (
        to_host(m).search_space().reference for m in (model, model.replace(sample=sample))
    )
    params = jax.tree.map(lambda p, old, new: p + (new - old), to_host(model.params), before, after)
    return model.replace(sample=sample, params=to_device(params))


def each_row(model: Any, make: Callable[[Any], Callable[[Row], Any]], rows: Rows | None) -> Any:
    """`make(model)` applied to these rows or to all, in tiles and over the model's devices."""
    everyone = rows is None

    def part(model: Model, rows: Rows) -> Any:
        return map_items(make(model), rows, model.cost, model.sample.count if everyone else None)

    return sharded_map(part, model, jnp.arange(len(model.sample)) if everyone else rows)


def check_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise ValueError(
            f"model is a {type(model).__name__}. Pass what `fit` or a constructor returns; "
            "`select` returns (model, report)."
        )
    if model.sample.live.ndim > 1:
        raise ValueError("model is a batch of models. Call this under jax.vmap.")
    return model


def check_density(model: Any) -> DensityModel:
    if not isinstance(check_model(model), DensityModel):
        raise ValueError(
            "model is a regression, which has only a mean. For a distribution, fit a conditional "
            "density such as double_kernel."
        )
    return model


def printable(model: Model) -> bool:
    return not traced(model) and model.sample is not None and model.sample.live.ndim == 1


def brief(items: Sequence[str], most: int = 8) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
