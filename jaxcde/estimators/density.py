"""The Akaike-Parzen-Rosenblatt kernel density."""

from typing import Any, Unpack

from jaxcde.data.arguments import choose
from jaxcde.data.sample import Sample
from jaxcde.data.side import Side
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.shapes import Data
from jaxcde.estimators.options import Options, assemble, read_rows, read_settings, support_for
from jaxcde.estimators.parts import as_recorded
from jaxcde.estimators.plain import PlainDensity
from jaxcde.estimators.product import Factors, ProductEstimator
from jaxcde.estimators.variable import VariableDensity, variable_density


class KernelDensity(PlainDensity, ProductEstimator):
    """A double kernel with no covariates, whose response the user calls x."""

    def factors(self) -> Factors:
        return Factors(self.kernel("x").columns([]), self.kernel("x"))


@usual_modes()
def kernel_density(
    x: Data,
    *,
    matrix: Data = None,
    widths: Data = None,
    boundary: str = "tilted",
    **options: Unpack[Options],
) -> KernelDensity | VariableDensity:
    """The density of x: f(x) = Σ K(x − Xᵢ) / n.

    `bandwidths` has the key "x". Its queries take no y: `pdf(model, x)`, `quantile(model, q)`.

    `matrix` is the covariance of a Gaussian kernel. Tuning keeps its correlations. `widths` has a
    factor for each row's bandwidths. With "neighbours", that is a tuned power of the distance to
    the nearest rows.

    At a bound of the `support`, kernels are mirrored back. Their images are "tilted" to continue
    the density's slope there, or with `boundary="reflection"` left as they are.

    >>> import jaxcde as cde
    >>> print(f"{cde.pdf(cde.kernel_density([-1, 1], bandwidths={'x': 1}), 0):.4f}")
    0.2420
    """
    settings = read_settings(KernelDensity, options)
    support = support_for(settings.kernel, options.get("support"))
    side = Side(x, "x", options.get("kinds"), options.get("levels"), support, varied=True)
    options = options if matrix is None else options | {"infer": False}
    tilted = choose("boundary", boundary, ("tilted", "reflection")) == "tilted"

    def make(sample: Sample, options: Any) -> KernelDensity | VariableDensity:
        # Levels have no neighbours to follow.
        moot = isinstance(widths, str) and all(column.levels for column in sample.y.columns)
        if matrix is None and (widths is None or moot):
            return assemble(KernelDensity, sample, settings, options, tilted=tilted).checked()
        return variable_density(sample, settings, options, matrix, widths, tilted)

    return as_recorded(KernelDensity, make, read_rows(None, side, options), options)
