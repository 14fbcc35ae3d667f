"""How a mixture does on the rows that its bags have not seen."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcde.estimators.joint.experts import Mixture, Points, products, scores
from jaxcde.estimators.joint.training import FLOOR, softmax

WIDTHS = 2 ** (np.arange(-1, 5) / 8)  # By which a mixture's y may be stretched.
LOWEST = -25.0  # A row's score stops so far under the median.


class Judged(NamedTuple):
    mixture: Mixture
    scores: Float[np.ndarray, " n"]  # Log-densities.
    levels: Float[np.ndarray, "q n"]  # Of each column's cdf.


def _cdf(z: np.ndarray) -> np.ndarray:
    """The standard normal's, to 0.0002. NumPy has no erf."""
    return (1 + np.tanh(z * (0.7979 + 0.03568 * z * z))) / 2


def judge(
    mixture: Mixture,
    z: Points,
    places: np.ndarray,
    weights: np.ndarray,
    q: int,
    box: np.ndarray | None,
) -> Judged:
    """At the best of the `WIDTHS`. Row i is at `places[:, i]` among all the bags' points."""
    r, (log_weights, whiteners) = z.shape[1] - q, mixture
    gates = softmax(scores(mixture, products(z[:, :r]), r)).astype("float32")
    own = whiteners[:, :, r:]
    roots, single = np.linalg.inv(own[..., r:]), z[:, None].astype("float32")
    sds = np.linalg.norm(roots, axis=3, keepdims=True)
    squares = ((own.astype("float32") @ single) ** 2).sum(2) / 2
    heights = np.log(np.diagonal(own, r, 2, 3) / (2 * np.pi) ** 0.5, dtype="float32")
    logs = np.log(gates) + heights.sum(2, keepdims=True)
    errors = (roots @ own / sds).astype("float32") @ single

    inside, low, spans = gates, np.zeros((), "float32"), np.ones((), "float32")
    if box is not None:  # As if the columns were independent.
        ends = (np.clip(end[:, None] - z[:, None, r:], -1e3, 1e3).astype("float32") for end in box)
        low, high = (_cdf(errors + end / sds.astype("float32")) for end in ends)
        spans = high - low + 1e-6
        inside = gates * spans.prod(2)
    masses = inside.sum(1)
    levels = (inside[:, :, None] * (_cdf(errors) - low) / spans).sum(1) / masses[:, None]

    def at(width: float) -> np.ndarray:
        each = logs - squares / width**2
        top = each.max(1)
        each = np.log(np.exp(np.maximum(each - top[:, None], FLOOR)).sum(1) / masses) + top
        return np.logaddexp(*each.ravel()[places]) - np.log(2 * width**q)

    found = np.nan_to_num([at(width) for width in WIDTHS.tolist()], nan=-np.inf).astype(float)
    found = np.maximum(found, np.median(found) + LOWEST)
    best = (found @ weights).argmax()
    whiteners = whiteners / np.where(np.arange(r + q) < r, 1, WIDTHS[best])[:, None]
    levels = np.hstack(list(levels))[:, places].mean(1)
    return Judged(Mixture(log_weights, whiteners), found[best], levels)
