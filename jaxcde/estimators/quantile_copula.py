"""Faugeras' quantile-copula estimator."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde import kernels
from jaxcde.data.arguments import choose
from jaxcde.data.histogram import SortedColumn
from jaxcde.data.sample import Sample
from jaxcde.distributions.knots import Domain, domain_of
from jaxcde.distributions.margins import (
    Margin,
    Warped,
    cumulative,
    running_sum,
    smooth_cdf,
    transform,
)
from jaxcde.distributions.mixture import Mixture
from jaxcde.engine.arrays import plain
from jaxcde.engine.gauss import pruned
from jaxcde.engine.lattice import FEWEST_ROWS
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import program
from jaxcde.engine.pytree import static
from jaxcde.engine.shapes import Data, PerRow
from jaxcde.engine.term import Term
from jaxcde.estimators.bandwidth import Bandwidth
from jaxcde.estimators.base import Estimator, Floors
from jaxcde.estimators.options import Options, assemble, read_sample, read_settings
from jaxcde.estimators.parts import as_recorded
from jaxcde.estimators.product import Factors, ProductEstimator
from jaxcde.kernels import ColumnKernel, Kernel
from jaxcde.kernels.beta import UNIFORM_SD, arc
from jaxcde.kernels.boundary import LocalLinear, NormalScores, Reflected, Truncated
from jaxcde.kernels.categories import Cells, Relative
from jaxcde.kernels.product import ProductKernel
from jaxcde.sums.histogram import log_conditional

PROBES = 64  # The rows at which the steepness of a margin is measured.
MARGINS = {"x": "x_margin", "y": "margin"}
BOUNDARIES = (None, "none", "reflection", "normal_scores", "local_polynomial")


@functools.lru_cache
def unit_kernel(base: ColumnKernel, boundary: str | None) -> ColumnKernel:
    """A kernel on [0, 1]."""
    if not isinstance(base, Kernel):
        return base
    if boundary == "normal_scores":
        return NormalScores(base)
    adapted = {"reflection": Reflected, "local_polynomial": LocalLinear}.get(
        str(boundary), Truncated
    )
    return adapted(base, 0.0, 1.0, UNIFORM_SD)


class Ranked(NamedTuple):
    """The running sums behind the margins, and the rows on the copula's axes."""

    x: Any
    y: list[Any]
    u: Any = None
    v: Any = None


class QuantileCopula(ProductEstimator):
    """Continuous columns, and an ordered response, go through their margins. Others do not."""

    margin_kernel: ColumnKernel = static()
    boundary: str | None = static()
    common: Any = dataclasses.field(default=None, kw_only=True)  # Its `Ranked`, once `prepared`.
    response_key = "margin"
    warp_gain, warps_margin = 0.03, True

    @property
    def arguments(self) -> dict[str, Any]:
        return {"margin_kernel": self.margin_kernel, "boundary": self.boundary}

    @property
    def _x_ranked(self) -> np.ndarray:
        return np.array([column.continuous for column in self.sample.x.columns], bool)

    @property
    def _y_ranked(self) -> list[bool]:
        return [column.kind in ("continuous", "ordered") for column in self.sample.y.columns]

    @property
    def divides(self) -> bool:
        """One covariate's ranks are uniform, so the published formula has no denominator."""
        return self.proper or self._x_ranked.tolist() != [True]

    @property
    def signed(self) -> bool:
        return any(kernel.signed for kernel in self.columns())

    @property
    def closed_forms(self) -> set[str]:
        return {"quantile"} if self.proper and not self.signed else set()

    def keys(self) -> dict[str, Bandwidth]:
        def on_ranks(own: Bandwidth, base: ColumnKernel, ranked: Any) -> Bandwidth:
            unit = unit_kernel(base, self.boundary)
            columns = [unit if flag else kernel for flag, kernel in zip(ranked, own.kernels)]
            return own._replace(kernels=columns, rule=self.rule(), ranked=np.array(ranked, bool))

        x, y = (side(self.margin_kernel, self.rule(1)) for side in (self.for_x, self.for_y))
        return {
            "x": on_ranks(x, self.settings.kernel, self._x_ranked),
            "y": on_ranks(y, self.settings.y_kernel, self._y_ranked),
            "margin": y,
            "x_margin": x,
        }

    def envelope(self) -> Estimator:
        boundary = "reflection" if self.boundary == "local_polynomial" else self.boundary
        return super().envelope().replace(boundary=boundary)

    def neighbourhood(self) -> ProductKernel:
        """The copula's kernel at the centre of a normal margin, carried to every x."""
        keys = self.keys()
        share = self.params["x"] - keys["x"].param(1.0)
        params = jnp.where(self._x_ranked, share, self.params["x"])
        return ProductKernel(keys["x_margin"].kernels, params, self.sample.x.values)

    @property
    def _method(self) -> str:
        rough = self.settings.engine in ("auto", "lattice") and len(self.sample) > FEWEST_ROWS
        return "lattice" if rough else "series"

    def running_sums(self) -> Ranked:
        weights, columns = self.sample.row_weights, np.flatnonzero(self._x_ranked)
        kernel, own = self.margin_kernel if self.proper else None, self.kernel("margin")

        def of_y(column: ProductKernel) -> Any:
            if self.proper:
                return running_sum(column, self._seen(weights), self._method)
            return cumulative(column.data[:, 0], weights, None, column.params)

        of_x = jax.vmap(lambda rows, p: cumulative(rows, weights, kernel, p, self._method), (1, 0))
        sides = self.sample.x.values[:, columns], self.held["x_margin"][columns]
        smooth = [column.continuous for column in self.sample.y.columns]
        return Ranked(
            of_x(*sides) if len(columns) else None,
            [of_y(own.column(k)) if flag else None for k, flag in enumerate(smooth)],
        )

    def prepared(self) -> Self:
        return self.replace(common=pruned(_ranked(self))) if plain(self) else self

    def _ranks(self, running: Callable[[Array], Array], points: Array) -> Array:
        size, total = self.sample.size, self.sample.row_weights.sum()
        return running(points) * ((1 if self.proper else size / (size + 1)) / total)

    def x_transform(self, running: Any) -> Callable[[Array], Array]:
        """The map of (..., d) covariates onto the copula's axes."""
        columns = np.flatnonzero(self._x_ranked)
        if not len(columns):
            return lambda points: points

        def to_copula(points: Array) -> Array:
            ranks = jax.vmap(self._ranks, (0, -1), -1)(running, points[..., columns])
            return points.at[..., columns].set(jnp.clip(ranks, 0, 1))

        return to_copula

    def _seen(self, weights: PerRow) -> PerRow:
        """A margin leaves censored rows out."""
        return weights * (self.sample.censored == 0) if self.sample.sides else weights

    def response(self, ranked: Ranked) -> tuple[ProductKernel, list[Margin | None]]:
        """The kernel on the copula's y axes, and the margin behind each."""
        own, unit_kernels = self.kernel("margin"), list(self.keys()["y"].kernels)
        margins: list[Margin | None] = []
        for k, running in enumerate(ranked.y):
            column = own.column(k)
            if not self._y_ranked[k]:
                margins.append(None)
            elif levels := column.kernels[0].levels:
                weights = Term(0.0, self.sample.probabilities).normalised(column.mass())
                shares = Mixture(weights, column, None, False).pdf(
                    jnp.arange(levels)[:, None] * 1.0
                )
                shares = jnp.maximum(shares, 1e-12)
                unit_kernels[k] = Cells(unit_kernels[k], shares)
                margins.append(
                    Margin(dataclasses.replace(column, kernels=[Relative(shares)]), None)
                )
            elif self.proper:
                seen = self._seen(self.sample.row_weights)
                margins.append(Margin(column, smooth_cdf(column, seen, running)))
            else:
                margins.append(Margin(column, functools.partial(self._ranks, running)))
        rows = transform(margins, own.data) if ranked.v is None else ranked.v
        return ProductKernel(unit_kernels, self.params["y"], rows), margins

    def _domain(self, k: int, margin: Margin | None) -> Domain | None:
        """Fine enough for the margin's kernel and for the copula's, where G is steepest."""
        if margin is None:
            return domain_of(self.kernel("y").column(k), self.sample.live)
        if margin.cdf is None:
            return domain_of(margin.kernel, self.sample.live)
        sd = jnp.exp(margin.kernel.params[0])
        rows = margin.kernel.data[
            self.sample.live.argmax() + np.arange(PROBES) * self.sample.live.sum() // PROBES, 0
        ]
        turn = arc(margin.transform(rows + sd)) - arc(margin.transform(rows - sd))
        unit = self.keys()["y"].kernels[k].unit
        finest = 2 * sd * jnp.exp(self.params["y"][k]) * (UNIFORM_SD / unit) / turn.max()
        # Ranks make a step function, which only many nodes integrate well.
        return domain_of(margin.kernel, self.sample.live, finest if self.proper else finest / 8)

    def factors(self) -> Factors:
        ranked = self.common or self.running_sums()
        to_u, (y, margins) = self.x_transform(ranked.x), self.response(ranked)
        rows = to_u(self.sample.x.values) if ranked.u is None else ranked.u
        x = dataclasses.replace(self.kernel("x"), data=rows)
        return Factors(x, y, to_u, functools.partial(transform, margins), tuple(margins))

    def in_y(self, factors: Factors) -> Callable[[Mixture, PerRow, Floors, Any], Warped]:
        domains = [self._domain(k, margin) for k, margin in enumerate(factors.margins)]

        def warped(copula: Mixture, weights: PerRow, floors: Floors, margins: Any) -> Warped:
            margins = [
                m._replace(kernel=m.kernel.widened(floors["margin"][k, None]))
                if m and floors
                else m
                for k, m in enumerate(margins or factors.margins)
            ]
            return Warped(
                copula, margins, self._seen(weights), domains, self.proper and not self.signed
            )

        return warped

    @property
    def binnable(self) -> bool:
        return self.proper

    def places(self, key: str, k: int, column: SortedColumn) -> np.ndarray:
        keys, margin = self.keys(), MARGINS.get(key)
        if margin is None or not keys[key].ranked[k]:
            return super().places(key, k, column)
        sd = np.exp((self.params | self.held)[margin][k])
        knots, shares = column.smooth_shares(sd, keys[key].block.bounds[:, k])
        return np.interp(column.values, knots, keys[key].kernels[k].even(shares))

    def on_nodes(self, key: str, k: int) -> ProductKernel:
        column, margin = super().on_nodes(key, k), MARGINS.get(key)
        if margin is None or not self.keys()[key].ranked[k]:
            return column
        bins = self.sample.histogram.bins  # x's margin is held, so its own nodes will do for it.
        source = bins.get(margin, bins[key])[k]
        kernel = dataclasses.replace(self.kernel(margin).column(k), data=source.nodes[:, None])
        cdf = smooth_cdf(kernel, source.weights, running_sum(kernel, source.weights, "sum"))
        return dataclasses.replace(column, data=jnp.clip(cdf(column.data), 0, 1))

    def binned_left_out(self) -> Array:
        own, scores = self.sample.histogram.own, super().binned_left_out()
        for axis in itertools.compress(self.smoothings("margin"), self._y_ranked):
            # The copula undoes what a wide margin does, so the least error in that would steer it.
            scores += log_conditional([], [axis], axis.bins.weights, own, True) + axis.unrounded()
        return scores

    def grid_obstacle(self) -> str | None:
        ordered = any(column.kind == "ordered" for column in self.sample.y.columns)
        if ordered or not self.margin_kernel.gridded:
            return "a copula needs Gaussian margins for it, and no ordered response"
        return super().grid_obstacle()


@program()
def _ranked(model: QuantileCopula) -> Ranked:
    running = model.running_sums()
    factors = model.replace(common=running).factors()
    return running._replace(u=factors.x.data, v=factors.y.data)


@usual_modes()
def quantile_copula(
    x: Data,
    y: Data,
    *,
    margin_kernel: str | Kernel = "gaussian",
    boundary: str | None = None,
    **options: Unpack[Options],
) -> QuantileCopula:
    """The density of y times a copula density: f(y|x) = g(y) c(F(x), G(y)).

    `bandwidths` has the keys "x" and "y" for the copula's axes, "margin" for g and G, and
    "x_margin" for F, which `select` holds. `kernel` is "beta" by default. With a symmetric one,
    `boundary` may be "reflection", "normal_scores" or "local_polynomial". `form="raw"` takes
    ranks for F and G, as in Faugeras, "A quantile-copula approach to conditional density
    estimation". See `Options` for the rest.

    >>> import jaxcde as cde
    >>> model = cde.quantile_copula([1, 2, 3, 4, 5], [2, 1, 3, 5, 4])
    >>> print(f"{cde.cdf(model, 3, 3):.2f}")
    0.50
    """
    settings = read_settings(QuantileCopula, options, "beta")
    margin = kernels.get(margin_kernel, "margin_kernel")
    if not isinstance(margin, Kernel) or margin.signed:
        raise ValueError("margin_kernel must be symmetric and never negative, as 'gaussian' is.")
    fixed = isinstance(settings.kernel, Kernel) or isinstance(settings.y_kernel, Kernel)
    if choose("boundary", boundary, BOUNDARIES) not in (None, "none") and not fixed:
        raise ValueError("boundary corrects a symmetric kernel. Pass kernel='gaussian' with it.")
    fields: dict[str, Any] = {"margin_kernel": margin, "boundary": boundary}

    def make(sample: Sample, options: Any) -> QuantileCopula:
        return assemble(QuantileCopula, sample, settings, options, ["x_margin"], **fields).checked()

    return as_recorded(QuantileCopula, make, read_sample(x, y, options), options)
