"""What the densities without covariates share: one bandwidth, and kernels tilted at a bound."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcde.engine.pytree import static
from jaxcde.estimators.bandwidth import Bandwidth
from jaxcde.estimators.smoother import Smoother
from jaxcde.kernels.boundary import Reflected, Tilted
from jaxcde.kernels.product import ProductKernel

WINDOW, WINDOWS = 1.5, 8  # The rule of thumb's multiple that sees a slope, and how many must fit.


class PlainDensity(Smoother):
    tilted: bool = static(default=True, kw_only=True)

    response_key = "x"
    refused = ("y_kernel", "y_kind", "y_levels", "clip", "fallback")

    @property
    def arguments(self) -> dict[str, Any]:
        return {"boundary": "tilted" if self.tilted else "reflection"}

    def keys(self) -> dict[str, Bandwidth]:
        return {"x": self.for_y(self.settings.kernel, self.rule())}

    def kernel(self, key: str) -> ProductKernel:
        whole = super().kernel(key)
        kernels = [
            Tilted(kernel, self._slopes(kernel, column))
            if self.tilted and isinstance(kernel, Reflected)
            else kernel
            for kernel, column in zip(whole.kernels, whole.data.T)
        ]
        return dataclasses.replace(whole, kernels=kernels)

    def _slopes(self, kernel: Reflected, column: Array) -> Array:
        """Of the log density, inwards from each bound, from the rows in an exponential window.

        A slope that is not clearly there counts for less.
        """
        window = jnp.minimum(WINDOW * self.rule(1), (kernel.high - kernel.low) / WINDOWS)
        steps = abs(column - jnp.stack([kernel.low, kernel.high])[:, None]) / window
        near = self.sample.probabilities * self.sample.size * jnp.exp(-steps)
        # One more row at the window's length keeps an empty one level.
        slopes = 1 - (near.sum(1) + 1) / ((near * steps).sum(1) + 1)
        noise = 1 / 2 / (near.sum(1) + 1)
        return slopes**3 / (slopes**2 + noise) / window
