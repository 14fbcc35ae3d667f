"""The Akaike-Parzen-Rosenblatt kernel density."""

from typing import Unpack

from jaxcde.data.intake import Side
from jaxcde.engine.shapes import Data
from jaxcde.estimators.options import Options, assemble, read_rows, read_settings, support_for
from jaxcde.estimators.product import Factors, ProductEstimator
from jaxcde.estimators.smoother import Bandwidth


class KernelDensity(ProductEstimator):
    """A double kernel with no covariates, whose response the user calls x."""

    response_key = "x"
    refused = ("y_kernel", "y_kind", "y_levels", "clip", "fallback")

    def keys(self) -> dict[str, Bandwidth]:
        return {"x": self.for_y(self.settings.kernel, self.rule())}

    def factors(self) -> Factors:
        return Factors(self.kernel("x").columns([]), self.kernel("x"))


def kernel_density(x: Data, **options: Unpack[Options]) -> KernelDensity:
    """The density of x: f(x) = Σ K(x − Xᵢ) / n.

    `bandwidths` has the key "x". Its queries take no y: `pdf(model, x)`, `quantile(model, q)`.

    >>> import jaxcde as cde
    >>> print(f"{cde.pdf(cde.kernel_density([-1, 1], bandwidths={'x': 1}), 0):.4f}")
    0.2420
    """
    settings = read_settings(KernelDensity, options)
    support = support_for(settings.kernel, options.get("support"))
    side = Side(x, "x", options.get("kinds"), options.get("levels"), support, varied=True)
    return assemble(KernelDensity, read_rows(None, side, options), settings, options).checked()
