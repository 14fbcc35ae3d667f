"""The double-kernel estimator of Rosenblatt, which R's np and statsmodels use."""

from typing import Any, Unpack

from jax import Array

from jaxcde.engine.term import Term
from jaxcde.kernels.product import Window
from jaxcde.laws.mixture import Mixture
from jaxcde.smoothing.conditional import Floors, Formula
from jaxcde.smoothing.options import Options, assemble, check_names, read_sample, read_settings
from jaxcde.smoothing.ratios import Factor
from jaxcde.smoothing.separable import Separable


class DoubleKernel(Separable):
    @property
    def plain(self) -> bool:
        return self.settings.ordinary

    def covariates(self) -> Window:
        return self.window("x")

    def formula(self) -> Formula:
        x, y = self.covariates(), self.window(self.response_key)
        mass, domain, signed = y.mass() if self.proper else 1.0, self.domain(y), self.signed

        def law(point: Array, shares: Array, floors: Floors) -> Mixture:
            weights = x.weight(x.near(point)).times(Term(0.0, shares)).shares(mass)
            return Mixture(weights, y.widened(floors.get(self.response_key)), domain, signed)

        return law

    def factors(self, floors: Floors, points: tuple[Array, Array] | None) -> list[Factor]:
        x, y = self.covariates(), self.window(self.response_key)
        at = points or (x.data, y.data)
        return [Factor(x, at[0]), Factor(y, at[1], floors.get(self.response_key), self.proper)]


def double_kernel(x: Any, y: Any, **options: Unpack[Options]) -> DoubleKernel:
    """The ratio of two kernel densities: f(y|x) = Σ K(x − Xᵢ) K(y − Yᵢ) / Σ K(x − Xᵢ).

    `bandwidths` has the keys "x" and "y". See `Options` for the rest.

    >>> import jaxcde as cde
    >>> model = cde.double_kernel([0, 1, 2], [0, 1, 4], bandwidths={"x": 1, "y": 1})
    >>> print(f"{cde.pdf(model, 1, 1):.4f}")
    0.2478
    """
    check_names(options)
    settings = read_settings(options)
    return assemble(DoubleKernel, read_sample(x, y, options, settings), settings, options).checked()
