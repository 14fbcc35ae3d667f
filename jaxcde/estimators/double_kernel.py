"""The double-kernel estimator of Rosenblatt, which R's np and statsmodels use."""

from typing import Unpack

from jaxcde.engine.modes import usual_modes
from jaxcde.engine.shapes import Data
from jaxcde.estimators.options import Options
from jaxcde.estimators.product import Factors, ProductEstimator


class DoubleKernel(ProductEstimator):
    def factors(self) -> Factors:
        return Factors(self.kernel("x"), self.kernel("y"))


@usual_modes()
def double_kernel(x: Data, y: Data, **options: Unpack[Options]) -> DoubleKernel:
    """The ratio of two kernel densities: f(y|x) = Σ K(x − Xᵢ) K(y − Yᵢ) / Σ K(x − Xᵢ).

    `bandwidths` has the keys "x" and "y". See `Options` for the rest.

    >>> import jaxcde as cde
    >>> model = cde.double_kernel([0, 1, 2], [0, 1, 4], bandwidths={"x": 1, "y": 1})
    >>> print(f"{cde.pdf(model, 1, 1):.4f}")
    0.2478
    """
    return DoubleKernel.build(x, y, **options)
