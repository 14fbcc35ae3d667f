"""Whether mixtures in the data's own units leave anything for a model of each column to find."""

import numpy as np

from jaxcde.data.sample import Sample
from jaxcde.estimators.joint.summaries import MOST_SUMMARIES

ROWS_A_COLUMN = 150  # With fewer, the mixtures' many parameters cost more than residuals show.
TIED = 0.02  # The largest share of the rows that may repeat a value of y.
HEAVY = 6.0  # The largest kurtosis of a column of y.
WIDEST, CELLS = 128, 8  # Covariates, and the cells into which each is cut.
LEAST_GAIN = 0.1  # A share of one column's residual variance, which is about 0.05 nats.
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


def structured(x: np.ndarray, levels: np.ndarray) -> bool:
    """Whether a column of held-out PIT values is not uniform, or can be predicted.

    An additive model and the nearest row each try.
    """
    n, residuals = len(x), levels - 0.5
    if abs(np.sort(levels, 0) - np.linspace(0, 1, n)[:, None]).max() > UNEVEN + 1.5 / n**0.5:
        return True
    cells = x.argsort(0).argsort(0) * CELLS // n
    basis = np.eye(CELLS)[cells].reshape(n, -1)
    targets = np.hstack([residuals, abs(residuals)])
    targets = (targets - targets.mean(0)) / (targets.std(0) + 1e-9)
    fitted = basis @ np.linalg.solve(basis.T @ basis + np.eye(basis.shape[1]), basis.T @ targets)
    freedom = x.shape[1] * (CELLS - 1)
    additive = (fitted * targets).mean(0) - (freedom + CHANCE * (2 * freedom) ** 0.5) / n
    squares = -2 * x @ x.T.copy()
    squares += (x * x).sum(1)
    np.fill_diagonal(squares, np.inf)
    near = (targets * targets[squares.argmin(1)]).mean(0)[: residuals.shape[1]]
    additive = additive.clip(0).reshape(2, -1).sum(0)
    return bool(max(additive.max(), near.max() - CHANCE * (2 / n) ** 0.5) > LEAST_GAIN)
