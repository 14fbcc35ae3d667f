"""A kernel density with a width for each row, or with a full bandwidth matrix."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from jaxcde.data.arguments import one_per_row, require
from jaxcde.data.block import TURN
from jaxcde.data.columns import as_numbers
from jaxcde.data.reading import as_array
from jaxcde.data.sample import Sample
from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import domain_of
from jaxcde.distributions.mixture import Mixture, Sheared
from jaxcde.engine.arrays import namespace, plain, rearranged, to_device, wrap
from jaxcde.engine.one_pass import staged_sums
from jaxcde.engine.problem import Problem, Terms
from jaxcde.engine.programs import program
from jaxcde.engine.pytree import static
from jaxcde.engine.shapes import Covariates, PerRow, Row, Rows, Scalar
from jaxcde.engine.term import Term
from jaxcde.engine.tiles import map_items
from jaxcde.estimators.options import assemble
from jaxcde.estimators.plain import PlainDensity
from jaxcde.estimators.smoother import Settings
from jaxcde.kernels import NAMED, Kernel
from jaxcde.kernels.product import NARROW, ProductKernel, UnevenKernel
from jaxcde.model import Densities, DensityModel, SearchSpace, each_row
from jaxcde.sums.exact import LeftOut

REFERENCES, NEIGHBOURS = 2048, 48  # The most rows among which so many neighbours are sought.
STEEPEST = 1.2  # The largest power of their distance that a width follows.
HEAP_WIDTH = 0.4
BATCHED_FROM = 2048  # Rows.


class VariableDensity(PlainDensity, DensityModel):
    """Row i has the bandwidths times `sample.widths[i]`, or times a tuned power of that."""

    matrix: Float[Array, "d d"] | None  # The kernel's correlations.
    adaptive: bool = static()

    name = "kernel_density"
    learned = True

    @property
    def closed_forms(self) -> set[str]:
        return {"quantile", "expect"}

    @property
    def arguments(self) -> dict[str, Any]:
        widths = "neighbours" if self.adaptive else self.sample.widths
        return super().arguments | {"matrix": self.matrix, "widths": widths}

    def shape(self) -> dict[str, Any]:
        return {"power": np.zeros(())} if self.adaptive else {}

    def _kernel(self) -> ProductKernel:
        kernel, sample = self.kernel("x"), self.sample
        if sample.widths is None:
            return kernel
        smooth = np.array([not column.levels for column in sample.y.columns])
        logs = jnp.log(jnp.where(sample.live, sample.widths, 1))[:, None] * smooth
        if not self.adaptive:
            return UnevenKernel(kernel.kernels, kernel.params + logs, kernel.data)
        logs *= STEEPEST * jax.nn.sigmoid(self.params["shape"]["power"])
        # Rows that are tied lie close only because they were rounded.
        key = self.keys()["x"]
        params = jnp.maximum(kernel.params + logs, jnp.maximum(key.floor, key.row_floors(None)))
        return UnevenKernel(kernel.kernels, params, kernel.data)

    def densities(self, robust: bool = False) -> Densities:
        kernel = self._kernel()
        mass, domain = kernel.mass(), domain_of(kernel, self.sample.live)

        def at(x: Covariates, row: Row | None = None, tied: bool = False) -> Density:
            weights = Term(0.0, self.sample.without(row, robust)).normalised(mass)
            if self.matrix is None:
                return Mixture(weights, kernel, domain, False)
            return Sheared(weights, kernel, self.params["x"], self.matrix)

        return at

    def left_out(self, rows: Rows | None, robust: bool) -> Array:
        def scorer(model: VariableDensity) -> Callable[[Row], Scalar]:
            at, y = model.densities(robust), model.sample.scored(robust, HEAP_WIDTH)
            return lambda row: at(jnp.zeros(0), row).log_density(y[row])

        kernels = self.keys()["x"].kernels
        normal = all(kernel.gridded and not kernel.levels for kernel in kernels)
        if self.matrix is None and normal and len(kernels) <= NARROW:
            return self._in_one_pass(rows, robust)
        return each_row(self, scorer, rows)

    def _in_one_pass(self, rows: Rows | None, robust: bool) -> Array:
        """A Gaussian's query is a point and a rate, and here the rate comes with the row."""

        def stage(scalars: list[Array], source: Any) -> tuple[Problem, Array]:
            model, rows = source
            model = model.replace(params=ravel_pytree(model.params)[1](jnp.stack(scalars)))
            kernel, sums = model._kernel(), LeftOut(model.sample, rows, robust, "xla")
            norms = ProductKernel.norm(kernel, kernel.data).score
            top = lax.stop_gradient(norms.max())

            def pair(point: list[Array], row: Any) -> list[Terms]:
                term = kernel.pair(list(zip(point, row[0])), row[1])
                return [Terms(term.score + row[2], [term.factor])]

            sides = [rate for _, rate in kernel.query(kernel.data)], kernel.rows(), norms - top
            points = sums.pick(model.sample.scored(robust, HEAP_WIDTH))
            problem = sums.problem([kernel], pair, list(points.T), sides)
            return problem, top - sums.remaining(kernel.mass()).score

        scalars = list(ravel_pytree(self.params)[0])
        ((score, (total,)),), norm = staged_sums(stage, scalars, (self, rows))
        return Term(score, total).log() + norm

    def penalty(self) -> Scalar:
        if not self.adaptive:
            return super().penalty()
        return super().penalty() + self.params["shape"]["power"] ** 2 / 4 / self.sample.size

    def search_space(self) -> SearchSpace:
        return super().search_space()._replace(batched=len(self.sample) > BATCHED_FROM)


@program()
def _distances(sample: Sample) -> PerRow:
    """To each row's nearest few, over the geometric mean of that."""
    block, count = sample.y, min(len(sample), REFERENCES)
    smooth, turns = (
        np.array(flags) for flags in zip(*((not c.levels, bool(c.period)) for c in block.columns))
    )
    chosen = sample.spaced(REFERENCES)[:count]
    there = jnp.arange(count) < sample.live.sum()
    used = np.arange(min(count, NEIGHBOURS)) < jnp.maximum(there.sum() ** 0.5, 2)

    references = block.values[chosen]
    line = jnp.where(there, references[:, 0], jnp.inf)
    on_line = block.width == 1 and not turns.any()
    span = min(2 * NEIGHBOURS, count) if on_line else count

    def distance(row: Array) -> Scalar:
        # On a line they are in order, so the nearest lie around the row's own place.
        start = jnp.maximum(jnp.searchsorted(line, row[0]) - NEIGHBOURS, 0) if on_line else 0
        near, real = (lax.dynamic_slice_in_dim(a, start, span) for a in (references, there))
        steps = (near - row) * smooth
        squares = (jnp.where(turns, wrap(steps, TURN), steps) ** 2).sum(1)
        nearest = -lax.top_k(jnp.where(real, -squares, -jnp.inf), len(used))[0]
        return jnp.where(used, nearest, 0).sum() + (block.ties.gap**2).sum() + 1e-12

    logs = jnp.log(map_items(distance, block.values, span * block.width)) / 2
    return jnp.exp(logs - jnp.where(sample.live, logs, 0).sum() / sample.live.sum())


def variable_density(
    sample: Sample, settings: Settings, options: Any, matrix: Any, widths: Any, tilted: bool
) -> VariableDensity:
    kernel, checks, n = settings.kernel, [sample.valid], len(sample)
    if (
        not isinstance(kernel, Kernel)
        or kernel.signed
        or settings.form != "proper"
        or settings.engine == "mosaic"
    ):
        raise ValueError(
            '`matrix` and `widths` take a symmetric kernel that is never negative, form="proper", '
            "and no Mosaic engine."
        )
    if adaptive := isinstance(widths, str):
        if widths != "neighbours":
            raise ValueError(
                f"widths={widths!r} is unknown. Pass 'neighbours', or one for each row."
            )
        ready = to_device(sample.padded(True) if plain(sample) else sample)
        widths = rearranged(lambda found: found[:n], _distances(ready))
    elif widths is not None:
        widths = as_numbers(one_per_row(widths, "widths", n), "widths")
        bad = ~((widths > 0) & (widths < np.inf)) & sample.live
        require(
            bad.sum(), "widths holds {count} value(s) that are not positive and finite.", checks
        )
    if matrix is not None:
        deviations, matrix = _read_matrix(matrix, sample, kernel, checks)
        options = options | {"bandwidths": {"x": deviations} | (options.get("bandwidths") or {})}
    sample = sample.replace(widths=widths, valid=namespace(checks).stack(checks).all())
    return assemble(
        VariableDensity, sample, settings, options, matrix=matrix, adaptive=adaptive, tilted=tilted
    )


def _read_matrix(matrix: Any, sample: Sample, kernel: Kernel, checks: list[Any]) -> tuple[Any, Any]:
    """Its standard deviations and its correlations."""
    matrix, block = as_numbers(as_array(matrix, "matrix"), "matrix"), sample.y
    free = all(column.continuous for column in block.columns) and not any(block.bounded)
    if not free or kernel != NAMED["gaussian"]:
        raise ValueError("`matrix` takes continuous columns, a Gaussian kernel and no `support`.")
    if matrix.shape != (block.width,) * 2:
        raise ValueError(f"matrix has shape {matrix.shape}. Pass shape {(block.width,) * 2}.")
    xp, usage = namespace(matrix), "matrix must be finite, symmetric and positive definite."
    require(~(xp.isfinite(matrix).all() & (xp.diag(matrix) > 0).all()), usage, checks)
    deviations = xp.sqrt(xp.diag(matrix))
    matrix = matrix / deviations / deviations[:, None]
    sound = (abs(matrix - matrix.T).max() < 1e-5) & (xp.linalg.eigvalsh(matrix)[0] > 1e-6)
    require(~sound, usage, checks)
    return deviations, matrix if block.width > 1 else None
