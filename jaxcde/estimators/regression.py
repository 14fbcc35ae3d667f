"""Nadaraya-Watson and local polynomial regression."""

from collections.abc import Callable
from typing import Any, NoReturn, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.columns import Column
from jaxcde.data.intake import Side, build_sample
from jaxcde.data.reading import read
from jaxcde.engine.arrays import epsilon, to_device, traced
from jaxcde.engine.pytree import static
from jaxcde.engine.term import Term
from jaxcde.engine.tiles import map_items
from jaxcde.laws.base import weighted_sum
from jaxcde.smoothing import clipping
from jaxcde.smoothing.options import Options, assemble, check_names, read_settings, support_for
from jaxcde.smoothing.polynomial import ONE_PASS_TERMS, LocalFit, check_degree
from jaxcde.smoothing.smoother import Axis, Smoother


class KernelRegression(Smoother):
    """The sample's y holds ψ(Y)."""

    degree: int = static()

    @property
    def regression(self) -> bool:
        return True

    @property
    def plain(self) -> bool:
        return self.settings.ordinary and not self.degree

    def axes(self) -> dict[str, Axis]:
        return {"x": self.x_axis(self.settings.kernel, self.rule())}

    def laws(self, robust: bool = False) -> NoReturn:
        raise ValueError(
            "model is a regression, which has only a mean. For a distribution, fit a conditional "
            "density such as double_kernel."
        )

    def _clipped(self, fitted: Array, overall: Array, swap: Array, share: Any) -> Array:
        block, share = self.sample.y, jnp.asarray(share)[..., None]
        zero = -(block.origin + block.shift) / block.scale
        return share * jnp.where(swap[..., None], overall, fitted) + (1 - share) * zero

    def means(self) -> Callable[[Array], Array]:
        fit = LocalFit(self.sample, self.window("x"), self.degree)
        shares, y = self.sample.shares, self.sample.y.values

        def mean(x: Array) -> Array:
            fitted = weighted_sum(fit.weights(x, shares).value(), y)
            if clipping.applies(self):
                overall = weighted_sum(shares, y)
                fitted = self._clipped(fitted, overall, *clipping.at(self, x, shares))
            return self.sample.y.offsets(fitted)

        return mean

    def left_out(self, robust: bool, rows: Array | None = None) -> Array:
        sample, fit = self.sample, LocalFit(self.sample, self.window("x"), self.degree)
        few, rows = rows is not None, jnp.arange(len(sample)) if rows is None else rows
        # An outlier would spoil its neighbours' residuals as well as its own.
        y = jnp.clip(sample.y.values, *sample.y.fences) if robust else sample.y.values

        def refit(row: Array) -> Array:
            weights = fit.weights(sample.x.values[row], sample.without(row, robust))
            return weighted_sum(weights.value(), y)

        if few or fit.size * y.shape[1] > ONE_PASS_TERMS:
            fitted = self.each(refit, rows)
        else:
            fits = fit.left_out(
                lambda _, row: [Term(0.0, value) for value in row],
                ((), list(y.T)),
                [],
                robust,
                self.settings.engine,
            )
            fitted = jnp.stack([intercept.factor for intercept, _ in fits], 1)
        if clipping.applies(self):
            overall = map_items(lambda row: weighted_sum(sample.without(row, robust), y), rows)
            swap, share = clipping.left_out(self, robust)
            fitted = self._clipped(fitted, overall, swap[rows], (share + 0.0 * swap)[rows])
        return y[rows] - fitted


def _apply(psi: Callable[[Array], Array], y: Any) -> Array:
    table = read(y, "y")
    rows = table.encode([Column(c.name) for c in table.found], "y")
    if not traced(rows):
        known = np.ma.masked_invalid(rows)
        if np.any((epsilon() * abs(known.mean(0)) > 0.01 * known.std(0)) & (known.std(0) > 0)):
            raise ValueError("psi would see y rounded to float32. Apply it first, or enable x64.")

    def one(row: Array) -> Array:
        value = jnp.asarray(psi(row[0] if len(row) == 1 else row), float)
        return jnp.where(jnp.isfinite(row).all(), value, jnp.nan)  # psi must not hide a gap.

    return jax.vmap(one)(to_device(rows))


def kernel_regression(
    x: Any,
    y: Any,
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
    check_names(options, without=("y_kernel", "y_kind", "y_levels", "support"))
    settings = read_settings(options)
    sample = build_sample(
        Side(x, "x", options.get("kinds"), options.get("levels"), support_for(settings.kernel)),
        Side(y, "y", "continuous") if psi is None else Side(_apply(psi, y), "psi(y)"),
        options.get("weights"),
        options.get("groups"),
        options.get("lags"),
    )
    return assemble(
        KernelRegression, sample, settings, options, degree=check_degree(degree, sample)
    )
