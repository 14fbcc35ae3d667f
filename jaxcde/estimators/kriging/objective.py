"""What the search follows: a prior, and each row's gradient to one set of parameters."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxcde.engine.shapes import Scalar
from jaxcde.estimators.kriging.mixture import Local, Mixed
from jaxcde.estimators.kriging.neighbours import FAR
from jaxcde.estimators.kriging.rows import FOLDS
from jaxcde.estimators.learned import bandwidth_prior

# In nats over the whole sample, for a unit's square.
PULLS, MIXTURE_PULL = {"views": 0.7, "mixing": 0.4, "covariance": 0.5}, 0.4
COMMON_PULL, SPREAD_PULL = 0.3, 2.0  # On the mean of the log bandwidths, and on each about it.
STUDENT, STUDENT_FREEDOM, STUDENT_SCALE = 0.5, 8, 0.9  # Its weight, and its law.
SHAPE_SHARE = 0.2  # The weight of the log score itself, in the tuning of a metric.


def prior(shape: dict[str, Any], moves: Float[Array, "folds d+2"]) -> Scalar:
    """`moves` are those of the log lengths."""
    own = bandwidth_prior(moves, COMMON_PULL, SPREAD_PULL)
    own += sum(pull * (shape[key] ** 2).sum() for key, pull in PULLS.items())
    return own / FOLDS + MIXTURE_PULL * sum((p**2).sum() for p in shape["mixture"].values())


def routed(params: dict[str, Array], local: Local, blind: Array) -> tuple[dict[str, Array], Local]:
    """A row tunes the mixture if its fold is blind to it, and else that fold's metric."""
    return _scaled(params, 1.0 * FOLDS * blind), _scaled(local, FOLDS / (FOLDS - 1) * ~blind)


def _scaled(tree: Any, factor: Scalar) -> Any:
    return jax.tree.map(lambda a: lax.stop_gradient(a) + factor * (a - lax.stop_gradient(a)), tree)


def steered(score: Scalar, mixed: Mixed, target: Scalar | None, blind: Array) -> Scalar:
    """The log score, whose gradient follows that of a Student t at the centre and the scale too.

    Alone, it would let a few near copies draw the metric away from the mean. Among spans there is
    no `target`, and the score stands in for the Student's.
    """
    finite = student = jnp.maximum(score, -FAR)
    if target is not None:
        squares = ((target - mixed.centre) / (STUDENT_SCALE * mixed.scale)) ** 2 / STUDENT_FREEDOM
        student = -jnp.log(mixed.scale) - (STUDENT_FREEDOM + 1) / 2 * jnp.log1p(squares)
    followed = jnp.where(blind, 1, SHAPE_SHARE) * finite + STUDENT * student
    return lax.stop_gradient(score) + (followed - lax.stop_gradient(followed))
