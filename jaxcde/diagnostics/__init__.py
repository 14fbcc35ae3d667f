"""How good a model is: scores, calibration, comparisons and conformal sets.

Give held-out rows as x and y, or give none for leave-one-out on the training rows. Leave-one-out
flatters a model a little for each parameter tuned on those rows.
"""

from jaxcde.diagnostics.comparison import Comparison, compare
from jaxcde.diagnostics.conformal import conformal_set
from jaxcde.diagnostics.scores import (
    coverage,
    crps,
    energy_score,
    integrated_squared_error,
    log_score,
    pit,
    ranks,
)

__all__ = [
    "Comparison",
    "compare",
    "conformal_set",
    "coverage",
    "crps",
    "energy_score",
    "integrated_squared_error",
    "log_score",
    "pit",
    "ranks",
]
