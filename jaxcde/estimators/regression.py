"""Nadaraya-Watson and local polynomial regression."""

from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.columns import Column
from jaxcde.data.reading import read
from jaxcde.data.side import Side
from jaxcde.engine.arrays import epsilon, to_device, traced
from jaxcde.engine.linear import weighted_sum
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import over_items
from jaxcde.engine.pytree import static
from jaxcde.engine.shapes import Covariates, Data, Response, Row, Rows
from jaxcde.engine.term import Term
from jaxcde.estimators import clipping
from jaxcde.estimators.bandwidth import Bandwidth
from jaxcde.estimators.binnable import Binnable
from jaxcde.estimators.options import Options, assemble, read_rows, read_settings, support_for
from jaxcde.model import each_row
from jaxcde.sums.exact import LeftOut
from jaxcde.sums.polynomial import ONE_PASS_TERMS, LocalFit, check_degree, terms


class KernelRegression(Binnable):
    """The sample's y holds ψ(Y)."""

    degree: int = static()
    refused = ("y_kernel", "y_kind", "y_levels", "support", "atoms", "censored")
    fineness = 3.0  # A row's rounding in x shows in its residual.

    def keys(self) -> dict[str, Bandwidth]:
        smooth = sum(not column.levels for column in self.sample.x.columns)
        return {"x": self.for_x(self.settings.kernel, self.rule(smooth))}

    def _fit(self) -> LocalFit:
        return LocalFit(self.sample, self.kernel("x"), self.degree)

    def _clipped(self, fitted: Array, overall: Array, swap: Array, share: Any) -> Array:
        block, share = self.sample.y, jnp.asarray(share)[..., None]
        zero = -(block.origin + block.shift) / block.scale
        return share * jnp.where(swap[..., None], overall, fitted) + (1 - share) * zero

    def means(self) -> Callable[[Covariates], Response]:
        """The map from one x to the mean response, less the block's centre."""
        fit, weights, y = self._fit(), self.sample.probabilities, self.sample.y.values

        def mean(x: Covariates) -> Response:
            fitted = weighted_sum(fit.weights(x, weights).value(), y)
            if self.clips:
                fitted = self._clipped(
                    fitted, weighted_sum(weights, y), *clipping.at(self, x, weights)
                )
            return self.sample.y.offsets(fitted)

        return mean

    def _targets(self, robust: bool) -> Array:
        """An outlier would spoil its neighbours' residuals as well as its own."""
        return (
            jnp.clip(self.sample.y.values, *self.sample.y.fences)
            if robust
            else self.sample.y.values
        )

    @property
    def binnable(self) -> bool:
        """Whether each left-out fit follows from a few sums."""
        return terms(self.sample, self.degree) * self.sample.y.width <= ONE_PASS_TERMS

    def _fits(self, y: Array, sums: LeftOut) -> list[tuple[Term, Term]]:
        if (histogram := self.sample.histogram) is None:
            sides = (), list(y.T)
            return self._fit().left_out(lambda _, row: [Term(0.0, v) for v in row], sides, [], sums)
        cells, empty = tuple(bins.index for bins in histogram.bins["x"]), 0 * histogram.table
        tables = [empty.at[cells].add(self.sample.row_weights * column) for column in y.T]
        targets: Any = [([], table, histogram.own * column) for table, column in zip(tables, y.T)]
        return self._fit().binned(self.smoothings("x"), targets)

    def left_out(self, rows: Rows | None, robust: bool) -> Array:
        y, sums = self._targets(robust), LeftOut(self.sample, rows, robust, self.settings.engine)

        def refitter(model: KernelRegression) -> Callable[[Row], Response]:
            sample, fit, y = model.sample, model._fit(), model._targets(robust)
            return lambda row: weighted_sum(
                fit.weights(sample.x.values[row], sample.without(row, robust)).value(), y
            )

        def averager(model: KernelRegression) -> Callable[[Row], Response]:
            return lambda row: weighted_sum(
                model.sample.without(row, robust), model._targets(robust)
            )

        if not self.binnable:
            fitted = each_row(self, refitter, rows)
        else:
            fitted = jnp.stack([intercept.factor for intercept, _ in self._fits(y, sums)], 1)
        if self.clips:
            fitted = self._clipped(
                fitted, each_row(self, averager, rows), *clipping.left_out(self, sums)
            )
        return sums.pick(y) - fitted


def _apply(psi: Callable[[Array], Array], y: Any) -> Array:
    frame = read(y, "y")
    rows = frame.encode([Column(c.name) for c in frame.found], "y")
    if not traced(rows):
        known = np.ma.masked_invalid(rows)
        if np.any((epsilon() * abs(known.mean(0)) > 0.01 * known.std(0)) & (known.std(0) > 0)):
            raise ValueError("psi would see y rounded to float32. Apply it first, or enable x64.")

    def one(row: Array) -> Array:
        value = jnp.asarray(psi(row[0] if len(row) == 1 else row), float)
        return jnp.where(jnp.isfinite(row).all(), value, jnp.nan)  # psi must not hide a gap.

    return over_items(jax.vmap(one), to_device(rows))


@usual_modes()
def kernel_regression(
    x: Data,
    y: Data,
    *,
    psi: Callable[[Array], Array] | None = None,
    degree: int = 0,
    **options: Unpack[Options],
) -> KernelRegression:
    """The mean of ψ(Y) given x, as the intercept of a local polynomial.

    Degree 0 is Nadaraya-Watson: m(x) = Σ K(x − Xᵢ) ψ(Yᵢ) / Σ K(x − Xᵢ), or the overall mean in an
    empty window. `psi` is a JAX function of one row of y. `bandwidths` has the key "x". Ask it for
    `mean`, `slope` and `moment_density`.

    >>> import jaxcde as cde
    >>> print(f"{cde.mean(cde.kernel_regression([0, 1, 2], [0, 2, 4], degree=1), 0.5):.3f}")
    1.000
    """
    settings = read_settings(KernelRegression, options)
    sample = read_rows(
        Side(x, "x", options.get("kinds"), options.get("levels"), support_for(settings.kernel)),
        Side(y, "y", "continuous") if psi is None else Side(_apply(psi, y), "psi(y)"),
        options,
    )
    return assemble(
        KernelRegression, sample, settings, options, degree=check_degree(degree, sample)
    )
