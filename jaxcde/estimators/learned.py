"""What the estimators with a learned metric share: their row weights and their many parameters."""

from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.sample import Sample
from jaxcde.distributions.warp import Knots, Warp, knots_of, neutral
from jaxcde.engine.shapes import Covariates, Data, PerRow, Scalar
from jaxcde.engine.term import Term
from jaxcde.estimators.metric import Metric, features, no_mixing
from jaxcde.estimators.options import assemble, read_sample, read_settings
from jaxcde.estimators.parts import as_recorded
from jaxcde.estimators.smoother import Smoother
from jaxcde.model import DensityModel, SearchSpace

# How hard the default loss pulls each part of "shape" towards 0: nats over the whole sample for a
# unit's square. Without it, so many parameters would fit the noise in a few hundred rows.
PULL = {"x_warp": 4.0, "y_warp": 0.8, "stray": 0.0, "trend": 0.0, "slopes": 0.8}
USUAL_PULL = 2.0
COMMON_PULL, SPREAD_PULL = 0.4, 2.4  # On the mean of the log bandwidths, and on each about it.
CATEGORY_UNIT = 3  # A category's parameter moves this far for the price of a log bandwidth's 1.
X_KNOTS = [0.02, 0.5, 0.98]


def bandwidth_prior(moves: Float[Array, "*sets d"], common: float, spread: float) -> Scalar:
    """For moves of log bandwidths. It grows slowly, so that a useless covariate can drop out."""
    mean = moves.mean(-1, keepdims=True)
    return common * (mean**2).sum() + spread * (jnp.sqrt(1 + (moves - mean) ** 2) - 1).sum()


class Space(NamedTuple):
    """The covariates as a model has learned to see them."""

    warp: Warp
    rows: Float[Array, "n features"]
    metric: Metric


class Learned(Smoother, DensityModel):
    """It has many parameters under a prior, and a `basis` that the data suggests."""

    learned = True
    warp_gain = 0.8  # Most learn a scale of their own, which serves all but the longest tails.
    incomplete: ClassVar[bool] = False  # Whether it takes missing covariates and unseen levels.
    refused = ("kernel", "y_kernel", "clip", "fallback")

    @classmethod
    def check_options(cls, options: Any) -> None:
        settings = read_settings(cls, options)
        if settings.form != "proper" or settings.engine == "mosaic":
            raise ValueError(
                'This estimator has only form="proper", and no Mosaic kernel. Leave those options '
                "out, or pass `fit` another estimator."
            )

    @classmethod
    def read(cls, x: Data, y: Data, options: Any) -> Sample:
        cls.check_options(options)
        return read_sample(x, y, options, incomplete=cls.incomplete)

    @classmethod
    def basis_for(cls, sample: Sample, given: dict[str, Any]) -> dict[str, Any]:
        """Its own fields: those in a `given` basis, and else ones that suit the sample."""
        raise NotImplementedError

    @classmethod
    def on(cls, sample: Sample, options: Any) -> Self:
        fields = cls.basis_for(sample, options.get("basis") or {})
        return assemble(cls, sample, read_settings(cls, options), options, **fields)

    @classmethod
    def recorded(cls, sample: Sample, options: Any) -> Self:
        return as_recorded(cls, cls.on, sample, options)

    @property
    def arguments(self) -> dict[str, Any]:
        """Its own fields are in the `basis`."""
        return {}

    def prior(self) -> Scalar:
        """In nats over the whole sample."""
        raise NotImplementedError

    def penalty(self) -> Scalar:
        return self.prior() / self.sample.size

    def search_space(self) -> SearchSpace:
        return super().search_space()._replace(restarts=[], batched=True)


class LearnedWeights(Learned):
    """Row weights (1 + |A(s − sᵢ)|²/ν)^(−(ν+1)/2), where s is x after a warp of each column.

    Their heavy tail widens the kernel by itself where the rows are sparse.
    """

    x_knots: Knots

    @classmethod
    def basis_for(cls, sample: Sample, given: dict[str, Any]) -> dict[str, Any]:
        return {"x_knots": knots_of(sample.x, sample.live, X_KNOTS, given.get("x_knots"))}

    @property
    def basis(self) -> dict[str, Any]:
        return super().basis | {"x_knots": np.array(self.x_knots)}

    def shape(self) -> dict[str, Any]:
        mixing = no_mixing(self.sample.x)
        return {"x_warp": neutral(self.x_knots), "mixing": mixing, "freedom": np.zeros(())}

    def space(self) -> Space:
        block, shape = self.sample.x, self.params["shape"]
        warp = Warp.of(shape["x_warp"], self.x_knots)
        rows = features(block, warp, block.values)
        return Space(warp, rows, Metric.of(block, self.params["x"], shape["mixing"], rows))

    def weigh(self, metric: Metric, x: Covariates, here: Array, sampling: PerRow) -> Term:
        """The rows' weights at an x, whose features are `here`."""
        freedom = jnp.exp(self.params["shape"]["freedom"]) * (3 + len(here))
        score = -(freedom + 1) / 2 * jnp.log1p(metric.squares(here) / freedom)
        levels = metric.category_scores(self.keys()["x"], self.sample.x.values, x)
        return Term(score + levels, sampling)

    def _spread_cost(self, moves: Array) -> Scalar:
        units = [CATEGORY_UNIT if column.levels else 1 for column in self.sample.x.columns]
        return bandwidth_prior(moves / np.array(units), COMMON_PULL, SPREAD_PULL)

    def prior(self) -> Scalar:
        x, shape = self.keys()["x"], self.params["shape"]
        pulls = np.concatenate([np.full(v.size, PULL.get(k, USUAL_PULL)) for k, v in shape.items()])
        squares = jnp.concatenate([value.ravel() for value in shape.values()]) ** 2
        return self._spread_cost(self.params["x"] - x.param(x.rule)) + (pulls * squares).sum()
