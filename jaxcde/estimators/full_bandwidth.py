"""The double kernel with a learned metric in x."""

from typing import Unpack

from jaxcde.distributions.knots import domain_of
from jaxcde.distributions.mixture import Mixture
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.shapes import Covariates, Data, Row, Scalar
from jaxcde.estimators.learned import LearnedWeights
from jaxcde.estimators.metric import features
from jaxcde.estimators.options import Options
from jaxcde.estimators.smoother import Smoother
from jaxcde.model import Densities


class FullBandwidth(LearnedWeights):
    @property
    def closed_forms(self) -> set[str]:
        return {"quantile", "expect"}

    def densities(self, robust: bool = False) -> Densities:
        sample, space, y = self.sample, self.space(), self.kernel("y")
        mass, domain = y.mass(), domain_of(y, sample.live)

        def at(x: Covariates, row: Row | None = None, tied: bool = False) -> Mixture:
            here, sampling = features(sample.x, space.warp, x), sample.without(row, robust)
            weights = self.weigh(space.metric, x, here, sampling).normalised(mass)
            floors = self.keys()["y"].row_floors(row) if tied else None
            return Mixture(weights, y.widened(floors), domain, False)

        return at

    def penalty(self) -> Scalar:
        return super().penalty() + Smoother.penalty(self)


@usual_modes()
def full_bandwidth(x: Data, y: Data, **options: Unpack[Options]) -> FullBandwidth:
    """Row weights from a full bandwidth matrix in x, then the usual kernel for each column of y.

    It takes any response: a vector, a category, an angle. `bandwidths` has the keys "x" (each
    column's scale, before the matrix mixes them), "y" and "shape" (all else, without units).
    """
    return FullBandwidth.recorded(FullBandwidth.read(x, y, options), options)
