"""What the estimators with a learned metric share: their row weights and their many parameters."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import to_device
from jaxcde.engine.term import Term
from jaxcde.laws.warp import Knots, Warp, knots_of, neutral
from jaxcde.smoothing.metric import Metric, features, no_mixing
from jaxcde.smoothing.options import Options, assemble, check_names, read_sample, read_settings
from jaxcde.smoothing.smoother import Smoother

L = TypeVar("L", bound="Learned")

# How hard the default loss pulls each part of "shape" towards 0: nats over the whole sample for a
# unit's square. Without it, so many parameters would fit the noise in a few hundred rows.
PULL = {
    "x_warp": 4.0,
    "y_warp": 0.8,
    "mixing": 2.0,
    "trend_mixing": 2.0,
    "stray": 0.0,
    "trend": 0.0,
    "slopes": 0.8,
}
USUAL_PULL = 2.0


class Learned(Smoother):
    """Row weights (1 + |A(s − sᵢ)|²/ν)^(−(ν+1)/2), where s is x after a warp of each column.

    Their heavy tail widens the window by itself where the rows are sparse. Besides "x" and "y",
    `params` has "shape", a dictionary of unit-free arrays that start at 0.
    """

    x_knots: Knots
    learned = True

    @property
    def bandwidths(self) -> dict[str, Any]:
        return self._in_units() | {"shape": self.params["shape"]}

    def shape(self) -> dict[str, np.ndarray]:
        """The starting value of "shape"."""
        mixing = no_mixing(self.sample.x)
        return {"x_warp": neutral(self.x_knots), "mixing": mixing, "freedom": np.zeros(())}

    def features(self) -> Callable[[Array], Array]:
        warp = Warp(self.params["shape"]["x_warp"], self.x_knots)
        return lambda points: features(self.sample.x, warp, points)

    def weigher(self, rows: Array) -> Callable[[Array, Array, Array], Term]:
        """From the rows' features, the map from a point, its features and the shares to weights."""
        shape, x = self.params["shape"], self.sample.x.values
        metric = Metric(self.axes()["x"], self.params["x"], shape["mixing"], (rows, x))
        freedom = jnp.exp(shape["freedom"]) * (3 + rows.shape[1])

        def weigh(point: Array, features: Array, shares: Array) -> Term:
            score = -(freedom + 1) / 2 * jnp.log1p(metric.squares(features) / freedom)
            return Term(score + metric.category_scores(point), shares)

        return weigh

    def _spread_cost(self, moves: Array) -> Array:
        """For log bandwidths. It grows slowly, so that a useless covariate can be smoothed away."""
        moves /= np.array([3 if column.levels else 1 for column in self.sample.x.columns])
        return 0.4 * moves.mean() ** 2 + 2.4 * (jnp.hypot(1, moves - moves.mean()) - 1).sum()

    def prior(self) -> Array:
        axis, shape = self.axes()["x"], self.params["shape"]
        pulls = [PULL.get(k, USUAL_PULL) * (v**2).sum() for k, v in shape.items()]
        return self._spread_cost(self.params["x"] - axis.param(axis.share)) + sum(pulls)

    def penalty(self) -> Array:
        return self.prior() / self.sample.size

    def limits(self) -> tuple[Any, Any]:
        low, high = (jax.tree.map(lambda _, e=e: e, self.params["shape"]) for e in (-8.0, 8.0))
        return super().limits()[0] | {"shape": low}, super().limits()[1] | {"shape": high}


def read_learned(x: Any, y: Any, options: Options) -> Sample:
    check_names(options, without=("kernel", "y_kernel", "clip", "fallback"))
    if options.get("form", "proper") != "proper" or options.get("engine") == "mosaic":
        raise ValueError(
            'This estimator has only form="proper", and no Mosaic kernel. Leave those options out, '
            "or pass `fit` another estimator."
        )
    return read_sample(x, y, options)


def assemble_learned(kind: type[L], sample: Sample, options: Options, **fields: Any) -> L:
    given = options.get("bandwidths")
    shape = given.get("shape") if isinstance(given, Mapping) else None
    if given is not None and shape is not None:
        options = options | {"bandwidths": {k: v for k, v in given.items() if k != "shape"}}
    knots = knots_of(sample.x, sample.live, [0.02, 0.5, 0.98])
    model = assemble(kind, sample, read_settings(options), options, x_knots=knots, **fields)
    start = model.shape()
    if shape is not None and jax.tree.map(np.shape, shape) != jax.tree.map(np.shape, start):
        raise ValueError(
            'bandwidths["shape"] must come from a model of this kind and these columns.'
        )
    return model.replace(params=model.params | to_device({"shape": shape or start}))
