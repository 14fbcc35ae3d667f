"""The quantile-copula estimator beside the others, as covariates are added.

Each cell is the nats behind the truth on 2,000 new rows, averaged over 5 samples of 1,000. The
covariates are normal, and y is normal about sin 2x₁, or about the sum of such terms over √d.
"""

import numpy as np
from common import header, row
from scipy import stats

import jaxcde as cde

ESTIMATORS = cde.quantile_copula, cde.double_kernel, cde.local_kriging
ROWS, NEW_ROWS, SAMPLES, NOISE = 1000, 2000, 5, 0.5


def gaps(seed, d, useful):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS + NEW_ROWS, d))
    centre = np.sin(2 * x[:, :useful]).sum(1) / useful**0.5
    y = rng.normal(centre, NOISE)
    truth = stats.norm.logpdf(y, centre, NOISE)[ROWS:].mean()
    models = (cde.fit(x[:ROWS], y[:ROWS], estimator) for estimator in ESTIMATORS)
    return [truth + cde.diagnostics.log_score(model, x[ROWS:], y[ROWS:]) for model in models]


if __name__ == "__main__":
    header("Covariates", "Of which useful", *(f"`{each.__name__}`" for each in ESTIMATORS))
    for d in (1, 2, 4, 8):
        for useful in sorted({1, d}):
            found = np.mean([gaps(seed, d, useful) for seed in range(SAMPLES)], 0)
            row(d, useful, *(f"{gap:.2f}" for gap in found))
