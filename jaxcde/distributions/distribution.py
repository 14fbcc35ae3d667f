"""The distribution of y at each of some x, and its queries."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.arguments import check_count, read_levels, read_shares
from jaxcde.data.block import Block
from jaxcde.distributions import answers, blend, vectors
from jaxcde.distributions.table import Table
from jaxcde.engine.arrays import blank, epsilon, plain, real, rearranged, to_device, to_host, traced
from jaxcde.engine.devices import sharded_map
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import over_items, padded, padded_count, program
from jaxcde.engine.pytree import Pytree, static
from jaxcde.engine.shapes import Data
from jaxcde.engine.tiles import check_size, map_items


class Modes(NamedTuple):
    """Local maxima, padded with NaN, and their number. They run from left to right, or for a vector
    y from the highest down.
    """

    locations: Float[Array, "*m max_count"] | Float[Array, "*m max_count q"]
    count: Array  # type: ignore[assignment]


class Regions(NamedTuple):
    """Disjoint intervals, from left to right and padded with NaN, and their number."""

    intervals: Float[Array, "*m max_count 2"]
    count: Array  # type: ignore[assignment]


class Region(Pytree):
    """For a vector y, the points whose density is at least a threshold."""

    distribution: "Distribution"
    log_threshold: Float[Array, "*m"] | Float[Array, "*m levels"]

    @property
    def threshold(self) -> Array:
        """The least density in it."""
        return jnp.exp(self.log_threshold)

    @usual_modes()
    def contains(self, y: Data, grid: bool = False) -> Array:
        """Shaped as `log_pdf` is, with a last axis for several levels."""
        logs, limits = to_host((self.distribution.log_pdf(y, grid), self.log_threshold))
        axes = len(self.distribution.shape)
        limits = limits.reshape(
            limits.shape[:axes] + (1,) * (logs.ndim - axes) + limits.shape[axes:]
        )
        return to_device(logs.reshape(logs.shape + (1,) * (limits.ndim - logs.ndim)) >= limits)

    def __repr__(self) -> str:
        return f"Region of {', '.join(self.distribution.response.names('y'))}"


class Question(NamedTuple):
    """`function(density, response, *arrays, *options)` at one x, and what that `needs`."""

    function: Callable[..., Any]
    needs: str = "table"
    options: tuple[Any, ...] = ()


class Distribution(Pytree):
    """The distribution of y at each x, as `predict` returns it.

    Its queries are shaped as the functions of the same names are. It is a pytree, it has a `shape`
    of (m,), or () for a single x, and it can be indexed as an array of that shape can.
    """

    items: Any  # Its leaves lead with `shape`.
    proper: bool = static()

    @property
    def response(self) -> Block:
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def each(self, question: Question, paired: Any, shared: Any) -> Any:
        """In a program: the answer at each x, to its row of `paired` and all of `shared`."""
        raise NotImplementedError

    def runnable(self) -> Self:
        """What a program takes in its place."""
        raise NotImplementedError

    def ask(self, question: Question, *shared: Any, paired: tuple[Any, ...] = ()) -> Any:
        if len(self.shape) > 1:
            raise ValueError("This is a batch of distributions. Ask it under jax.vmap.")
        if not self.shape:
            answer = self[None].ask(question, *shared, paired=paired)
            return rearranged(lambda leaf: leaf[0], answer)
        ready = self.runnable()
        return over_items(
            lambda rows: _answer(question, ready.replace(items=rows[0]), rows[1], shared),
            (ready.items, paired),
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("This is the distribution at a single x, which has no length.")
        return self.shape[0]

    def __getitem__(self, index: Any) -> Self:
        if traced(index):
            return self.replace(
                items=jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self.items)
            )
        index = np.arange(math.prod(self.shape)).reshape(self.shape)[index]
        shape, axes = (math.prod(self.shape),), len(self.shape)
        return self.replace(
            items=rearranged(lambda a: a.reshape(shape + a.shape[axes:])[index], self.items)
        )

    def __repr__(self) -> str:
        return f"Distribution of {', '.join(self.response.names('y'))}, of shape {self.shape}"

    def _at(self, question: Question, y: Data, grid: bool) -> Array:
        points = self.response.points(y, "y")
        m, k = math.prod(self.shape), len(points)
        if not grid and m != k and 1 not in (m, k):
            raise ValueError(
                f"x has {m} rows and y has {k}. They pair row by row. "
                "Pass grid=True for every pair."
            )
        if not grid and m == k > 1:
            out = self.ask(question, paired=(rearranged(lambda leaf: leaf[:, None], points),))
            return rearranged(lambda a: a[:, 0], out)
        check_size(m * k * real().itemsize)
        both = self.shape and points.shape and not grid
        shape = (m * k,) if both else self.shape + points.shape
        return rearranged(
            lambda a: a[..., :k].reshape(shape), self.ask(question, padded(points.as_rows()))
        )

    def _by_level(self, question: Question, levels: Array) -> Any:
        """The answers with the levels' axis, if any, after that of x."""
        check_size(math.prod(self.shape) * levels.size * real().itemsize)
        index = (slice(None),) * len(self.shape) + (slice(levels.size) if levels.ndim else 0,)
        return rearranged(lambda a: a[index], self.ask(question, padded(levels.reshape(-1))))

    @usual_modes()
    def pdf(self, y: Data, grid: bool = False) -> Float[Array, "*m"] | Float[Array, "*m k"]:
        """The density, or the probability of a discrete y."""
        return self._at(Question(answers.pdf, "pdf"), y, grid)

    @usual_modes()
    def log_pdf(self, y: Data, grid: bool = False) -> Float[Array, "*m"] | Float[Array, "*m k"]:
        """The logarithm of `pdf`."""
        return self._at(Question(answers.log_pdf, "log_pdf"), y, grid)

    @usual_modes()
    def cdf(self, y: Data, grid: bool = False) -> Float[Array, "*m"] | Float[Array, "*m k"]:
        """The integral of `pdf` up to y, in every column of a vector."""
        self.response.check_ordered("cdf")
        if self.response.width > 1:
            return self._at(Question(vectors.cdf, "draws"), y, grid)
        return self._at(Question(answers.cdf, "cdf", (self.proper,)), y, grid)

    @usual_modes()
    def quantile(self, q: Data) -> Float[Array, "*m"] | Float[Array, "*m k"]:
        """The y at which `cdf` reaches each level in q."""
        self.response.check_scalar("quantile")
        self.response.check_precision("y")
        question = Question(answers.quantile, "quantile")
        return self.response.labelled(self._by_level(question, read_levels(q, "q")))

    @usual_modes()
    def mean(self) -> Float[Array, "*m"] | Float[Array, "*m q"]:
        """The mean of y, or the circular mean of a periodic y."""
        self.response.check_numeric("mean")
        self.response.check_followed("mean")
        self.response.check_precision("y")
        return self.ask(Question(answers.mean, "expect"))

    @usual_modes()
    def variance(self) -> Float[Array, "*m"] | Float[Array, "*m q"]:
        """The variance of each column of y."""
        self.response.check_numeric("variance")
        self.response.check_followed("variance")
        return self.ask(Question(answers.variance, "expect"))

    @usual_modes()
    def covariance(self) -> Float[Array, "*m q q"]:
        """The covariance matrix of y's columns."""
        self.response.check_numeric("covariance")
        if self.response.width == 1:
            return rearranged(lambda a: a[..., None, None], self.variance())
        if any(column.period for column in self.response.columns):
            raise ValueError("y has a periodic column, which has no covariance. Use expect.")
        return self.ask(Question(vectors.covariance, "draws"))

    @usual_modes()
    def expect(self, psi: Callable[[Array], Array]) -> Float[Array, "..."]:
        """The mean of a smooth psi(y), by quadrature."""
        if not callable(psi):
            raise ValueError("psi must be a function of one y, such as jnp.square.")
        self.response.check_precision("y")
        for side, end in self.response.open_ends().items():
            with jax.ensure_compile_time_eval():
                out = [psi(jnp.asarray(end + side * (abs(end) or 1) * k)) for k in (1e-6, 1, 1e9)]
            if not traced(out) and not np.allclose(out[0], out[1:], 1e-4, 0):
                self.response.check_followed("mean of a psi that varies there", [side])
        return self.ask(Question(answers.expect, "expect", (psi,)))

    @usual_modes()
    def expected_shortfall(
        self, level: Data, tail: str = "upper"
    ) -> Float[Array, "*m"] | Float[Array, "*m k"]:
        """The mean of y above its quantile at each `level`, or with `tail="lower"` below it.

        So the worst 1% is a level of 0.99 in the upper tail, and of 0.01 in the lower.
        """
        if tail not in ("upper", "lower"):
            raise ValueError(f"tail={tail!r} is unknown. Pass 'upper' or 'lower'.")
        self.response.check_scalar("expected_shortfall")
        self.response.check_numeric("expected_shortfall")
        self.response.check_followed("expected shortfall", [1 if tail == "upper" else -1])
        self.response.check_precision("y")
        question = Question(answers.expected_shortfall, options=(tail == "upper",))
        return self._by_level(question, read_levels(level, "level", closed=False))

    @usual_modes()
    def sample(self, key: Array, shape: int | Sequence[int] = ()) -> Float[Array, "..."]:
        """Draws of y, with `shape` before the axis of x."""
        self.response.check_precision("y")
        sizes, m, q = np.atleast_1d(shape), math.prod(self.shape), self.response.width
        if sizes.ndim > 1 or (sizes.size and (sizes.dtype.kind not in "iu" or sizes.min() < 0)):
            raise ValueError(f"shape must hold whole numbers, not {shape!r}.")
        count, shape = math.prod(sizes.tolist()), (*sizes.tolist(), *self.shape, *[q] * (q > 1))
        check_size(m * count * q * real().itemsize)
        levels = uniforms(key, (m, count, q))
        draws = self.ask(Question(answers.draw, "quantile"), paired=(levels,))
        draws = rearranged(lambda a: a.reshape(m, count, q).swapaxes(0, 1).reshape(shape), draws)
        return self.response.labelled(draws)

    @usual_modes()
    def modes(self, max_count: int = 8) -> Modes:
        """The local maxima of the density, and their number."""
        self.response.check_precision("y")
        how = (vectors.modes, "draws") if self.response.width > 1 else (answers.modes, "table")
        locations, count = self.ask(Question(*how, (check_count(max_count, "max_count"),)))
        return Modes(self.response.labelled(locations), count)

    @usual_modes()
    def hdr(self, level: Data, max_count: int = 8) -> Any:
        """The highest-density region of mass `level`: `Regions`, or for a vector y a `Region`."""
        return self.regions(read_levels(level, "level", closed=False), max_count)

    def regions(self, levels: Array, max_count: int) -> Regions | Region:
        # Also at a level of 1, which gives all of y's range.
        if self.response.width > 1:
            return Region(self, self._by_level(Question(vectors.thresholds, "draws"), levels))
        self.response.check_precision("y")
        question = Question(answers.regions, options=(check_count(max_count, "max_count"),))
        intervals, count = self._by_level(question, levels)
        return Regions(self.response.labelled(intervals), count)

    @usual_modes()
    def marginal(self, columns: Any) -> "Distribution":
        """The distribution of some columns of a vector y: a name, a position or a list of them."""
        self.response.positions(columns, "columns")
        return self

    def pooled(self, weights: Data = None) -> "Distribution":
        """The average over its x, such as the distribution of y in a population."""
        raise NotImplementedError


class Tabulated(Distribution):
    """Its `items` are a `Table` and the response's units. It holds nothing of the training rows."""

    @classmethod
    def of(cls, tables: Table, response: Block, proper: bool) -> Self:
        def for_each(leaf: Any) -> Any:
            return (jnp if traced(leaf) else np).broadcast_to(leaf, tables.scale.shape + leaf.shape)

        return cls((tables, rearranged(for_each, response.bare())), proper)

    @property
    def response(self) -> Block:
        return self.items[1]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.items[0].scale.shape

    def runnable(self) -> Self:
        return self.replace(items=(self.items[0], self.response.unlabelled()))

    def each(self, question: Question, paired: Any, shared: Any) -> Any:
        def part(shared: Any, rows: Any) -> Any:
            def one(row: Any) -> Any:
                answer = question.function(*row[0], *row[1], *shared, *question.options)
                return jax.tree.map(lambda a: blank(a, jnp.isnan(row[0][0].scale)), answer)

            return map_items(one, rows, max([0] + [leaf.size for leaf in jax.tree.leaves(shared)]))

        return sharded_map(part, shared, (self.items, paired))

    @usual_modes()
    def pooled(self, weights: Data = None) -> Distribution:
        shares = read_shares(weights, math.prod(self.shape))
        if not self.shape:
            return self
        tables = self.items[0]
        if plain(tables, shares):
            tables = padded(tables)
            shares = np.pad(shares, (0, padded_count(len(self)) - len(self)))
        return self.replace(items=(_pooled(tables, to_device(shares)), self[0].response))


@program(0)
def _answer(question: Question, distribution: Distribution, paired: Any, shared: Any) -> Any:
    return distribution.each(question, paired, shared)


def uniforms(key: Array, shape: tuple[int, ...]) -> Array:
    """A longer first axis only appends to JAX's stream of numbers, so it may be padded."""
    size = padded_count(shape[0]) if plain(key) else shape[0]
    return rearranged(lambda u: u[: shape[0]], _uniforms(key, (size, *shape[1:])))


@program(1)
def _uniforms(key: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.uniform(key, shape, minval=epsilon() / 4)


_pooled = program()(blend.pooled)
