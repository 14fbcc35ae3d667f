"""Which estimator `fit` takes, if it is given none."""

from typing import Any

from jaxcde.data.reading import read
from jaxcde.engine.shapes import Data
from jaxcde.estimators.density import kernel_density
from jaxcde.estimators.ensemble import ensemble
from jaxcde.estimators.joint.model import joint_mixture
from jaxcde.estimators.kriging.model import LocalKriging
from jaxcde.model import DensityModel

OF_PLAIN_KERNELS = ("kernel", "form", "engine", "matrix", "widths", "censored", "boundary")


def default(x: Data, y: Data = None, *, margins: Any = None, **options: Any) -> DensityModel:
    if y is not None and len(read(y, "y").values) > 1:
        return joint_mixture(x, y, margins=margins or default, **options)
    if y is not None:
        sample = LocalKriging.read(x, y, {k: v for k, v in options.items() if k != "shares"})
        if sample.y.scalar:
            return LocalKriging.recorded(sample, options)
        return ensemble(x, y, **options)
    given = options.get("bandwidths")
    if any(options.get(name) is not None for name in OF_PLAIN_KERNELS) or (
        given and "shape" not in given
    ):
        return kernel_density(x, **options)
    return kernel_density(x, widths="neighbours", **options)
