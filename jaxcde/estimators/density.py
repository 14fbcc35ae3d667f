"""The Akaike-Parzen-Rosenblatt kernel density."""

from typing import Unpack

from jaxcde.data.intake import Side
from jaxcde.engine.shapes import Data
from jaxcde.estimators.options import Options, assemble, read_rows, read_settings, support_for
from jaxcde.estimators.product import Factors, ProductEstimator
from jaxcde.estimators.smoother import Bandwidth
from jaxcde.estimators.variable import VariableDensity, variable_density


class KernelDensity(ProductEstimator):
    """A double kernel with no covariates, whose response the user calls x."""

    response_key = "x"
    refused = ("y_kernel", "y_kind", "y_levels", "clip", "fallback")

    def keys(self) -> dict[str, Bandwidth]:
        return {"x": self.for_y(self.settings.kernel, self.rule())}

    def factors(self) -> Factors:
        return Factors(self.kernel("x").columns([]), self.kernel("x"))


def kernel_density(
    x: Data, *, matrix: Data = None, widths: Data = None, **options: Unpack[Options]
) -> KernelDensity | VariableDensity:
    """The density of x: f(x) = Σ K(x − Xᵢ) / n.

    `bandwidths` has the key "x". Its queries take no y: `pdf(model, x)`, `quantile(model, q)`.

    `matrix` is the covariance of a Gaussian kernel. Tuning keeps its correlations. `widths` has a
    factor for each row's bandwidths. With "neighbours", that is a tuned power of the distance to
    the nearest rows.

    >>> import jaxcde as cde
    >>> print(f"{cde.pdf(cde.kernel_density([-1, 1], bandwidths={'x': 1}), 0):.4f}")
    0.2420
    """
    settings = read_settings(KernelDensity, options)
    support = support_for(settings.kernel, options.get("support"))
    side = Side(x, "x", options.get("kinds"), options.get("levels"), support, varied=True)
    sample = read_rows(None, side, options)
    # Levels have no neighbours to follow.
    moot = isinstance(widths, str) and all(column.levels for column in sample.y.columns)
    if matrix is None and (widths is None or moot):
        return assemble(KernelDensity, sample, settings, options).checked()
    return variable_density(sample, settings, options, matrix, widths)
