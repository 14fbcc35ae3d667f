"""The double kernel with a learned metric in x."""

from collections.abc import Callable
from typing import Any, Unpack

from jax import Array

from jaxcde.laws.base import Law
from jaxcde.laws.domains import domain_of
from jaxcde.laws.mixture import Mixture
from jaxcde.smoothing.learned import Learned, assemble_learned, read_learned
from jaxcde.smoothing.options import Options
from jaxcde.smoothing.smoother import Smoother


class FullBandwidth(Learned):
    def laws(self, robust: bool = False) -> Callable[..., Law]:
        sample, features, axis, y = self.sample, self.features(), self.axes()["y"], self.window("y")
        weigh, mass = self.weigher(features(sample.x.values)), y.mass()
        domain = domain_of(y, sample.live) if sample.y.width == 1 else None

        def law(x: Array, row: Array | None = None, tied: bool = False) -> Law:
            weights = weigh(x, features(x), sample.without(row, robust)).shares(mass)
            return Mixture(
                weights, y.widened(axis.param(axis.grain[row]) if tied else None), domain, False
            )

        return law

    def penalty(self) -> Array:
        return super().penalty() + Smoother.penalty(self)


def full_bandwidth(x: Any, y: Any, **options: Unpack[Options]) -> FullBandwidth:
    """Row weights from a full bandwidth matrix in x, then the usual kernel for each column of y.

    It takes any response: a vector, a category, an angle. `bandwidths` has the keys "x" (each
    column's scale, before the matrix mixes them), "y" and "shape" (all else, without units).
    """
    return assemble_learned(FullBandwidth, read_learned(x, y, options), options)
