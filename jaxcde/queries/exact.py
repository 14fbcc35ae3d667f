"""A model at some x, as a distribution that still holds the rows."""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.arguments import read_shares
from jaxcde.data.block import Block, Points
from jaxcde.distributions.blend import Pooled
from jaxcde.distributions.density import DRAWS, Density
from jaxcde.distributions.distribution import Distribution, Question, Tabulated
from jaxcde.distributions.knots import cell_count
from jaxcde.engine.arrays import blank, plain, real, rearranged, to_device, to_host, traced
from jaxcde.engine.devices import home, sharded_map
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import over_items, padded_count, padded_size, program
from jaxcde.engine.pytree import static
from jaxcde.engine.shapes import Data
from jaxcde.engine.tiles import (
    SMALLEST_COST,
    check_size,
    fall_back,
    length,
    map_items,
    map_tiles,
    tile_size,
)
from jaxcde.estimators.density import KernelDensity
from jaxcde.estimators.joint.model import JointMixture
from jaxcde.model import DensityModel, Lattice, Model, check_density, padded, runnable
from jaxcde.selection.losses import read_rows

SLACK = 1e-6  # An error in a standardised density that a lattice may make, however small that is.
TABLES_AT_ONCE = 2**14
LATTICE_POINTS = 2**22
PRODUCT_ROWS = 32  # The x that share a matrix of kernels, at the least.
PRODUCT_GAIN = 64  # How much faster a kernel is within that product.


class Places(NamedTuple):
    """What a `JointMixture` needs of each x."""

    features: Array
    bags: Array | None
    tables: tuple[Any, ...]
    bad: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.bad.shape


class Exact(Distribution):
    """Its `items` are the x, or the positions of training rows, each to be left out.

    It answers what a density has in closed form, and hands the rest to its tables. Tables look
    alike for all estimators, so each of those queries compiles once.
    """

    model: DensityModel
    columns: tuple[int, ...] | None = static(default=None)  # Of a marginal.
    pool: tuple[Any, Array] | None = None  # The items over which it is averaged, and their shares.

    @property
    def response(self) -> Block:
        block = self.model.sample.y
        return block if self.columns is None else block.select(self.columns)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.items.shape

    @property
    def staged(self) -> bool:
        """Whether all its answers come from its margins' tables."""
        return isinstance(self.model, JointMixture) and not isinstance(self.items, Places)

    def runnable(self) -> Self:
        return self.replace(model=runnable(self.model))

    def ask(self, question: Question, *shared: Any, paired: tuple[Any, ...] = ()) -> Any:
        direct = {"pdf", "log_pdf", "cdf", "rows", *self.model.closed_forms}
        if not self.staged and (question.needs in direct or self.response.width > 1):
            return super().ask(question, *shared, paired=paired)

        def some(rows: Any) -> Any:
            return self.replace(items=rows[0]).tabulated().ask(question, *shared, paired=rows[1])

        rows, most = (self.items, paired), TABLES_AT_ONCE // self.response.width
        if math.prod(self.shape) <= most:
            return some(rows)
        if not plain(self, shared, paired):
            return map_tiles(some, rows, most)
        starts = range(0, len(self), most)
        parts = [some(rearranged(itemgetter(slice(k, k + most)), rows)) for k in starts]
        return to_device(jax.tree.map(lambda *p: np.concatenate(p), *parts), home(parts[0]))

    @usual_modes()
    def pdf(self, y: Data, grid: bool = False) -> Array:
        y = self.response.points(y, "y")
        whole = isinstance(self.items, Points) and not (self.shape or self.columns or self.pool)
        gridded = isinstance(self.model, KernelDensity) and whole and len(y) > 1 and plain(self, y)
        found = self.model.raster(y) if gridded else None  # type: ignore[attr-defined]
        return super().pdf(y, grid) if found is None else found

    def tabulated(self) -> Distribution:
        if self.staged:
            return self._placed()
        if self.response.width > 1:
            return self
        check_size(3 * cell_count() * math.prod(self.shape) * real().itemsize)
        tables = refined(lambda k: self.ask(Question(table, "rows", (k,))), plain(self))
        return Tabulated.of(tables, self.response, self.proper)

    def _placed(self) -> Distribution:
        """Each margin's program serves the others too. What is left holds no more of the rows."""
        if not self.shape:
            return self[None]._placed()[0]
        model: Any = self.model
        tables = tuple(self.replace(model=m).tabulated().items[0] for m in model.margins)
        rest = model.replace(margins=(), scored=None)
        ready = self.replace(model=rest if traced(rest) else padded(rest))
        features, bags, bad = over_items(
            lambda items: _places(ready.replace(items=items)), self.items
        )
        return self.replace(items=Places(features, bags, tables, bad), model=model.rowless)

    @usual_modes()
    def marginal(self, columns: Any) -> Distribution:
        if self.staged:
            return self._placed().marginal(columns)
        chosen = self.response.positions(columns, "columns")
        if self.response.width == 1:
            return self
        part = self.replace(
            columns=tuple(k if self.columns is None else self.columns[k] for k in chosen)
        )
        if self.pool is None or len(chosen) > 1:
            return part.tabulated()
        return part.replace(items=self.pool[0], pool=None).pooled(self.pool[1])

    @usual_modes()
    def pooled(self, weights: Data = None) -> Distribution:
        if self.staged or self.response.width == 1:
            return self.tabulated().pooled(weights)
        if not self.shape:
            return self
        shares = to_device(read_shares(weights, len(self)))
        return self.replace(items=self[0].items, pool=(self.items, shares))

    def _where(self, items: Any) -> tuple[tuple[Any, ...], Array]:
        """The arguments of the model's densities, and which of them have no answer."""
        sample = self.model.sample
        if isinstance(items, Places):
            return items[:-1], items.bad
        if not isinstance(items, Points):
            return (sample.x.with_gaps(items), items), ~(sample.live[items] & sample.valid)
        x, bad = standardised(self.model, sample.x, items)
        return (x,), bad

    def _densities(self) -> Callable[..., Density]:
        model: Any = self.model
        placed = isinstance(self.items, Places)
        whole = model.density if placed else model.densities(not isinstance(self.items, Points))

        def at(*where: Any) -> Density:
            return whole(*where) if self.columns is None else whole(*where).marginal(self.columns)

        if self.pool is None:
            return at
        where, shares = self._where(self.pool[0])[0], self.pool[1]
        return lambda *_: Pooled(lambda one: at(*one), where, shares, self.model.cost)

    def each(self, question: Question, paired: Any, shared: Any) -> Any:
        where, bad = self._where(self.items)
        model, n = self.model, padded_size(len(self.model.sample))
        if self.pool is not None:
            bad = (self._where(self.pool[0])[1] & (self.pool[1] > 0)).any()[None]
        m = len(bad)
        k = length(shared) if shared else jax.tree.leaves(paired)[0].shape[1] if paired else 1
        whole = len(where) == 1 and self.columns is None and self.pool is None and m * k
        pairs = work = padded_count(m) * padded_count(k)
        if question.needs == "pdf" and shared:  # On a grid, exact densities are a matrix product.
            work = min(pairs, padded_count(m) + padded_count(k) + pairs // PRODUCT_GAIN)
        lattice = (
            model.lattice(work * n) if question.needs in ("pdf", "log_pdf") and whole else None
        )
        if lattice and lattice.pointwise:
            return blank(
                _on_lattice(lattice, self.response, where[0], (*paired, *shared)[0], question), bad
            )

        # Each x takes its own kernels for a logarithm or a root. Other work is shared in a tile.
        budget = (
            tile_size()
            if paired and k == 1 and question.needs != "quantile"
            else min(max(tile_size(), PRODUCT_ROWS * model.cost), 32 * tile_size())
        )
        alone = question.needs in ("log_pdf", "quantile") or isinstance(self.items, Places)
        each = model.cost * (DRAWS if question.needs == "draws" else k if alone else 1)
        size = min(budget // max(each, 1), tile_size() // max(SMALLEST_COST, k))

        def part(common: Any, rows: Any) -> Any:
            this, shared = common
            exact = this._densities()
            lattice = this.model.lattice(padded_count(m) * n) if whole else None

            def answer(density: Density, paired: Any) -> Any:
                return question.function(
                    density, this.response, *paired, *shared, *question.options
                )

            def exactly(rows: Any) -> Any:
                return map_tiles(jax.vmap(lambda row: answer(exact(*row[0]), row[1])), rows, size)

            if not lattice or (binned := lattice.densities()) is None:
                return exactly(rows)

            def roughly(row: Any) -> tuple[Any, Array]:
                density, good = binned(*row[0])
                return answer(density, row[1]), good

            found, good = map_items(
                roughly, rows, SMALLEST_COST * (k if question.needs == "quantile" else 1)
            )
            return fall_back(exactly, rows, ~good, found)

        answers = sharded_map(part, (self, shared), (where, paired))
        return jax.tree.map(lambda values: blank(values, bad), answers)


def refined(ask: Callable[[int | None], Any], concrete: bool) -> Any:
    """A plain call can see which refinement its tables need, and compiles no other."""
    answers, needed = ask(0 if concrete else None)
    refinement = concrete and int(np.max(to_host(needed), initial=0))
    return ask(refinement)[0] if refinement else answers


def table(density: Density, response: Block, refinement: int | None) -> Any:
    """With the refinement that it needs."""
    domain = density.domain
    return density.table(refinement), domain.refinement() if domain else jnp.int32(0)


@program()
def _places(distribution: Exact) -> Any:
    where, bad = distribution._where(distribution.items)
    return *map_items(lambda one: distribution.model.place(*one), where, 1), bad  # type: ignore[attr-defined]


def _on_lattice(
    lattice: Lattice, response: Block, x: Array, y: Points, question: Question
) -> Array:
    t, missing, infinite = (
        a.reshape(len(y), *a.shape[len(y.shape) :]) for a in response.standardise(y)
    )
    k, linear = y.shape[-1], question.needs == "pdf"

    def answer(index: Array) -> Array:
        i, j = index // k, index % len(t)
        term = lattice.density(x[i], t[j], SLACK if linear else 0.0)
        term = term._replace(score=term.score - response.log_scale)
        values, limit = (term.value(), 0) if linear else (term.log(), -jnp.inf)
        return blank(jnp.where(infinite[j], limit, values), missing[j])

    return map_tiles(answer, jnp.arange(len(x) * k), LATTICE_POINTS).reshape(len(x), k)


def standardised(model: Model, block: Block, x: Points) -> tuple[Array, Array]:
    """The points, and which of them have no answer."""
    z, missing, infinite = block.standardise(x)
    if block.absent is not None:
        return jnp.where(jnp.isnan(x.values), jnp.nan, z), infinite | ~model.sample.valid
    return z, missing | infinite | ~model.sample.valid


def covariates(model: Model, x: Data) -> Points:
    """A plain density has a single x, of no columns."""
    if model.sample.x.width:
        return model.sample.x.points(x, "x")
    if x is not None and not isinstance(x, Points):
        raise ValueError(
            "model is a density of x alone, with nothing to condition on. Leave one out."
        )
    return Points(np.zeros(0, real()), np.zeros(0, real()))


def _queried(model: Model) -> DensityModel:
    return check_density(getattr(model, "queried", model))


def exact(model: Model, x: Data) -> Exact:
    model = _queried(model)
    return Exact(covariates(model, x), model.proper, model)


def with_last(model: Model, x: Data, last: Any) -> tuple[Exact, Any]:
    """A plain density's queries have no covariates, so their last argument arrives in x's place."""
    if not _queried(model).sample.x.width and last is None:
        x, last = None, x
    return exact(model, x), last


@usual_modes()
def predict(model: Model, x: Data = None) -> Distribution:
    """The distribution of y at each x. A `kernel_density` takes no x.

    All the work on the training rows is done here. For one response, the result holds a table of
    512 cells for each x, so its size and the cost of its queries do not grow with the rows.

    >>> import jaxcde as cde
    >>> distribution = cde.predict(cde.double_kernel([0, 1, 2], [0, 1, 4]), [0.5, 1.5])
    >>> distribution.quantile([0.1, 0.5, 0.9]).shape, distribution[0].mean().shape
    ((2, 3), ())
    """
    return exact(model, x).tabulated()


@usual_modes()
def left_out(model: Model, rows: Data = None) -> Distribution:
    """For each training row, or those at the positions `rows`, its distribution without it.

    A row's group and its copies leave with it. With this, a loss of your own is a few lines.
    """
    model = check_density(model)
    return Exact(
        np.arange(len(model.sample), dtype="int32") if rows is None else read_rows(rows, model),
        model.proper,
        model,
    )
