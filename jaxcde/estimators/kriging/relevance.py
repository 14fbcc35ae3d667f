"""How much each covariate matters, read from the tuned parameters with no pass over the rows."""

from typing import Any

from jaxcde.engine.arrays import namespace
from jaxcde.estimators.kriging.neighbours import Covariance

USUAL_POWER = 0.8  # Of a squared distance, in the covariance.


def relevance(
    spreads: Any, noise: Any, log_lengths: Any, covariance: Covariance, blend: Any
) -> Any:
    """For each column, roughly the variance of the warped y that it accounts for.

    That adds its effect on the additive mean, its effect on the spread as the variance that would
    cost as many nats, and its part in what the kriging explains. Each input leads with the folds.
    """
    xp, (whole, part) = namespace(spreads, log_lengths), blend
    mean, size = (spreads[:, k, :-1] ** 2 for k in range(2))
    changes = -xp.expm1(-xp.exp(-2 * USUAL_POWER * log_lengths))  # The variogram along each.
    total = changes.sum(1, keepdims=True)
    reached = xp.minimum(total, 1)
    kriged = changes[:, :-2] / total * reached / (reached + covariance.noise[:, None])
    local = noise[:, None] ** 2 * (size + xp.clip(whole * part, 0, 1) ** 2 * kriged)
    return (xp.clip(whole, 0, 1) ** 2 * mean + local).mean(0)
