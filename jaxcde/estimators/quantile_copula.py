"""Faugeras' quantile-copula estimator."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde import kernels
from jaxcde.engine.arrays import namespace
from jaxcde.engine.lattice import FEWEST_ROWS
from jaxcde.engine.pytree import static
from jaxcde.engine.term import Term
from jaxcde.kernels import Kernel, Symmetric
from jaxcde.kernels.beta import UNIFORM_SD, arc
from jaxcde.kernels.boundary import LocalLinear, NormalScores, Reflected, Truncated
from jaxcde.kernels.categories import Cells, Relative
from jaxcde.kernels.product import Window
from jaxcde.laws.base import Law
from jaxcde.laws.domains import Domain, domain_of
from jaxcde.laws.margins import Margin, Warped, cumulative, smooth_cdf, transform
from jaxcde.laws.mixture import Mixture
from jaxcde.smoothing.binned import NodeWeights
from jaxcde.smoothing.conditional import Conditional, Floors, Formula
from jaxcde.smoothing.options import (
    Options,
    assemble,
    check_names,
    choose,
    read_sample,
    read_settings,
)
from jaxcde.smoothing.ratios import Factor
from jaxcde.smoothing.separable import Separable
from jaxcde.smoothing.smoother import Axis

BOUNDARIES = (None, "none", "reflection", "normal_scores", "local_polynomial")


@functools.cache
def unit_kernel(base: Kernel, boundary: str | None) -> Kernel:
    """A kernel on [0, 1]."""
    if not isinstance(base, Symmetric):
        return base
    if boundary == "normal_scores":
        return NormalScores(base)
    adapted = {"reflection": Reflected, "local_polynomial": LocalLinear}.get(
        str(boundary), Truncated
    )
    return adapted(base, 0.0, 1.0, UNIFORM_SD)


class QuantileCopula(Separable):
    """Continuous columns, and an ordered response, go through their margins. Others do not."""

    margin_kernel: Kernel = static()
    boundary: str | None = static()
    response_key = "margin"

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

    def axes(self) -> dict[str, Axis]:
        def on_ranks(axis: Axis, base: Kernel, ranked: Any, share: float) -> Axis:
            unit, ties = unit_kernel(base, self.boundary), axis.block.ties
            ranked, xp = np.array(ranked, bool), namespace(axis.finest)
            return axis._replace(
                kernels=[unit if flag else kernel for flag, kernel in zip(ranked, axis.kernels)],
                share=self.rule(),
                finest=xp.where(ranked, share * ties.rank_gap, axis.finest),
                grain=axis.grain
                if axis.grain is None
                else xp.where(ranked, share * ties.rank_grain, axis.grain),
                ranked=ranked,
            )

        x, y = (
            self.x_axis(self.margin_kernel, self.rule(1)),
            self.y_axis(self.margin_kernel, self.rule(1)),
        )
        return {
            "x": on_ranks(x, self.settings.kernel, self._x_ranked, 1 / 4),
            "y": on_ranks(y, self.settings.y_kernel, self._y_ranked, 1 / 2),
            "margin": y,
            "x_margin": x,
        }

    def envelope(self) -> Conditional:
        boundary = "reflection" if self.boundary == "local_polynomial" else self.boundary
        return super().envelope().replace(boundary=boundary)

    def neighbourhood(self) -> Window:
        """The copula's window at the centre of a normal margin, carried to every x."""
        axes = self.axes()
        share = self.params["x"] - axes["x"].param(1.0)
        params = jnp.where(self._x_ranked, share, self.params["x"])
        return Window(axes["x_margin"].kernels, params, self.sample.x.values)

    def _ranks(self, rows: Array) -> Callable[[Array], Array]:
        running, size = cumulative(rows, self.sample.row_weights, None, rows), self.sample.size
        return lambda points: running(points) * (size / (size + 1) / self.sample.row_weights.sum())

    @property
    def _rough(self) -> bool:
        return self.settings.engine in ("auto", "lattice") and len(self.sample) >= FEWEST_ROWS

    def x_transform(self) -> Callable[[Array], Array]:
        """The map of (..., d) covariates onto the copula's axes."""
        columns, weights, size = (
            np.flatnonzero(self._x_ranked),
            self.sample.row_weights,
            self.sample.size,
        )
        if not len(columns):
            return lambda points: points
        kernel = self.margin_kernel if self.proper else None
        running = jax.vmap(
            lambda rows, param: cumulative(rows, weights, kernel, param, self._rough), (1, 0)
        )(self.sample.x.values[:, columns], self.held["x_margin"][columns])
        scale = (1 if self.proper else size / (size + 1)) / weights.sum()

        def to_copula(points: Array) -> Array:
            sums = jax.vmap(lambda f, t: f(t), (0, -1), -1)(running, points[..., columns])
            return points.at[..., columns].set(jnp.clip(sums * scale, 0, 1))

        return to_copula

    def response(self) -> tuple[Window, list[Margin | None]]:
        """The window on the copula's y axes, and the margin behind each."""
        own, unit_kernels = self.window("margin"), list(self.axes()["y"].kernels)
        margins: list[Margin | None] = []
        for k, ranked in enumerate(self._y_ranked):
            window = own.column(k)
            if not ranked:
                margins.append(None)
            elif levels := window.kernels[0].levels:
                weights = Term(0.0, self.sample.shares).shares(window.mass())
                law = Mixture(weights, window, None, False)
                shares = jax.vmap(law.density)(jnp.arange(levels)[:, None] * 1.0)
                shares = jnp.maximum(shares, 1e-12)
                unit_kernels[k] = Cells(unit_kernels[k], shares)
                margins.append(
                    Margin(dataclasses.replace(window, kernels=[Relative(shares)]), None)
                )
            elif self.proper:
                margins.append(
                    Margin(window, smooth_cdf(window, self.sample.row_weights, self._rough))
                )
            else:
                margins.append(Margin(window, self._ranks(window.data[:, 0])))
        return Window(unit_kernels, self.params["y"], transform(margins, own.data)), margins

    def _domain(self, k: int, margin: Margin | None) -> Domain:
        """Fine enough for the margin's kernel and for the copula's, where G is steepest."""
        if margin is None:
            return domain_of(self.window("y").column(k), self.sample.live)
        if margin.cdf is None:
            return domain_of(margin.window, self.sample.live)
        sd = jnp.exp(margin.window.params[0])
        rows = margin.window.data[:: max(len(self.sample) // 64, 1), 0]
        turn = arc(margin.transform(rows + sd)) - arc(margin.transform(rows - sd))
        unit = self.axes()["y"].kernels[k].unit
        finest = 2 * sd * jnp.exp(self.params["y"][k]) * (UNIFORM_SD / unit) / turn.max()
        # Ranks make a step function, which only many nodes integrate well.
        return domain_of(margin.window, self.sample.live, finest if self.proper else finest / 8)

    def copula(self, to_copula: Callable[[Array], Array], y: Window) -> Callable[..., Mixture]:
        """The formula for v given u."""
        x = dataclasses.replace(self.window("x"), data=to_copula(self.sample.x.values))
        mass, signed = y.mass() if self.proper and not self.signed else 1.0, self.signed
        domain = self.domain(y)

        def law(u: Array, shares: Array, floors: Floors) -> Mixture:
            weights = x.weight(x.near(u)).times(Term(0.0, shares))
            weights = weights.shares(mass) if self.divides else weights.times(x.norm(u))
            return Mixture(weights, y.widened(floors.get("y")), domain, signed)

        return law

    def formula(self) -> Formula:
        to_copula, (y, margins) = self.x_transform(), self.response()
        copula, exact = self.copula(to_copula, y), self.proper and not self.signed
        domains = [self._domain(k, margin) for k, margin in enumerate(margins)]

        def law(point: Array, shares: Array, floors: Floors) -> Warped:
            inner = copula(to_copula(point), shares, floors)
            widened = [
                m and dataclasses.replace(m, window=m.window.widened(_column(floors, k)))
                for k, m in enumerate(margins)
            ]
            return Warped(inner, widened, shares, domains, exact)

        return law

    def binned_laws(self) -> Callable[[Array], tuple[Law, Array]]:
        to_copula, (margin,), copula = self.x_transform(), self.response()[1], super().binned_laws()
        domains, shares, fits = [self._domain(0, margin)], self.sample.shares, jnp.ones((), bool)
        if margin:
            nothing = Window([], jnp.zeros(0), self.sample.x.values[:, :0])
            binned = NodeWeights(nothing, margin.window, self.sample.row_weights)
            (_, shares), fits = binned(jnp.zeros(0))
            margin = dataclasses.replace(margin, window=binned.window)

        def law(point: Array) -> tuple[Law, Array]:
            inner, good = copula(to_copula(point))
            assert isinstance(inner, Mixture)
            return Warped(inner, [margin], shares, domains, True), good & fits

        return law

    def factors(self, floors: Floors, points: tuple[Array, Array] | None) -> list[Factor]:
        to_copula, (y, margins) = self.x_transform(), self.response()
        x = dataclasses.replace(self.window("x"), data=to_copula(self.sample.x.values))
        u, v = (to_copula(points[0]), transform(margins, points[1])) if points else (x.data, y.data)
        at = points[1] if points else self.sample.y.values
        return [Factor(x, u), Factor(y, v, floors.get("y"), self.proper)] + [
            Factor(margin.window, at[:, k : k + 1], _column(floors, k), True)
            for k, margin in enumerate(margins)
            if margin
        ]

    def lattice_obstacle(self) -> str | None:
        ordered = any(column.kind == "ordered" for column in self.sample.y.columns)
        if ordered or not self.margin_kernel.gridded:
            return "a copula needs Gaussian margins for it, and no ordered response"
        return super().lattice_obstacle()


def _column(floors: Floors, k: int) -> Array | None:
    return floors["margin"][..., k : k + 1] if floors else None


def quantile_copula(
    x: Any,
    y: Any,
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
    check_names(options)
    settings = read_settings(options, "beta")
    margin = kernels.get(margin_kernel, "margin_kernel")
    if not isinstance(margin, Symmetric) or margin.signed:
        raise ValueError("margin_kernel must be symmetric and never negative, as 'gaussian' is.")
    fixed = isinstance(settings.kernel, Symmetric) or isinstance(settings.y_kernel, Symmetric)
    if choose("boundary", boundary, BOUNDARIES) not in (None, "none") and not fixed:
        raise ValueError("boundary corrects a symmetric kernel. Pass kernel='gaussian' with it.")
    sample = read_sample(x, y, options)
    fields: dict[str, Any] = {"margin_kernel": margin, "boundary": boundary}
    return assemble(QuantileCopula, sample, settings, options, ["x_margin"], **fields).checked()
