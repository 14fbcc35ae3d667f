"""The Akaike-Parzen-Rosenblatt kernel density."""

from typing import Any, Unpack

import jax.numpy as jnp

from jaxcde.data.intake import Side, build_sample
from jaxcde.estimators.double_kernel import DoubleKernel
from jaxcde.kernels.product import Window
from jaxcde.smoothing.options import Options, assemble, check_names, read_settings, support_for
from jaxcde.smoothing.smoother import Axis


class KernelDensity(DoubleKernel):
    """A double kernel with no covariates, whose response the user calls x."""

    response_key = "x"

    def axes(self) -> dict[str, Axis]:
        return {"x": self.y_axis(self.settings.kernel, self.rule())}

    def covariates(self) -> Window:
        return Window([], jnp.zeros(0), self.sample.x.values)


def kernel_density(x: Any, **options: Unpack[Options]) -> KernelDensity:
    """The density of x: f(x) = Σ K(x − Xᵢ) / n.

    `bandwidths` has the key "x". Its queries take no y: `pdf(model, x)`, `quantile(model, q)`.

    >>> import jaxcde as cde
    >>> print(f"{cde.pdf(cde.kernel_density([-1, 1], bandwidths={'x': 1}), 0):.4f}")
    0.2420
    """
    check_names(options, without=("y_kernel", "y_kind", "y_levels", "clip", "fallback"))
    settings = read_settings(options)
    support = support_for(settings.kernel, options.get("support"))
    side = Side(x, "x", options.get("kinds"), options.get("levels"), support, varied=True)
    rows = options.get("weights"), options.get("groups"), options.get("lags")
    return assemble(KernelDensity, build_sample(None, side, *rows), settings, options).checked()
