"""Whether mixtures in the data's own units leave anything for a model of each column to find."""

import numpy as np

from jaxcde.data.sample import Sample
from jaxcde.estimators.joint.summaries import MOST_SUMMARIES

ROWS_A_COLUMN = 150  # With fewer, the mixtures' many parameters cost more than residuals show.
TIED = 0.02  # The largest share of the rows that may repeat a value of y.
HEAVY = 6.0  # The largest kurtosis of a column of y.
WIDEST, CELLS = 128, 8  # Covariates, and the cells into which each is cut.
LEAST_GAIN = 0.1  # A share of one column's residual variance, which is about 0.05 nats.
CURVED = 0.4  # The share of what a line leaves, at which mixtures lose about as much.
UNEVEN = 0.03  # Kolmogorov's distance, beyond what chance gives.
CHANCE = 3.0  # Standard errors.


def simulated(sample: Sample) -> bool:
    """Whether the rows are as simulations are: many, complete, continuous and untied."""
    x, y, live = sample.x, sample.y.values[sample.live].astype(float), sample.live
    distinct = min(len(np.unique(column)) for column in y.T)
    return bool(
        all(column.continuous for column in x.columns)
        and x.width <= WIDEST
        and not x.absent[live].any()
        and sample.groups is None
        and sample.distinct_size >= ROWS_A_COLUMN * (min(x.width, MOST_SUMMARIES) + y.shape[1])
        and distinct >= (1 - TIED) * min(len(y), 2**16)
        and ((y**4).mean(0) < HEAVY * (y**2).mean(0) ** 2).all()
    )


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / (values.std(0) + 1e-12)


def _fitted(basis: np.ndarray, targets: np.ndarray) -> np.ndarray:
    basis = basis - basis.mean(0)
    gram = basis.T @ basis + 1e-6 * np.eye(basis.shape[1])
    return basis @ np.linalg.solve(gram, basis.T @ targets)


def structured(x: np.ndarray, y: np.ndarray, levels: np.ndarray) -> bool:
    """Whether y has an additive curve, or its held-out PIT values are uneven or can be predicted.

    Mixtures follow a curve only by pieces, and blur it without being miscalibrated.
    """
    n, lines, levels = len(x), x.astype(float), levels.astype(float)
    if abs(np.sort(levels, 0) - np.linspace(0, 1, n)[:, None]).max() > UNEVEN + 1.5 / n**0.5:
        return True
    cells = np.eye(CELLS)[x.argsort(0).argsort(0) * CELLS // n].reshape(n, -1)
    targets = _standard(np.hstack([y - _fitted(lines, y), levels, abs(levels - 0.5)]))
    freedom = x.shape[1] * CELLS
    shares = (_fitted(np.hstack([lines, cells]), targets) * targets).mean(0)
    shares = (shares - (freedom + CHANCE * (2 * freedom) ** 0.5) / n).clip(0)
    curve, centre, spread = shares.reshape(3, -1)

    squares = -2 * x @ x.T.copy()
    squares += (x * x).sum(1)
    np.fill_diagonal(squares, np.inf)
    levels = _standard(levels)
    near = (levels * levels[squares.argmin(1)]).mean(0) - CHANCE * (2 / n) ** 0.5
    return bool(curve.max() > CURVED or np.max([centre + spread, near]) > LEAST_GAIN)
