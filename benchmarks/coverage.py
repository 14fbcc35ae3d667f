"""Coverage of 95% uniform bands, with the bandwidths selected in each sample.

python benchmarks/coverage.py N SAMPLES [--covariates 1 2] [--curves pdf cdf ...] [--estimator NAME]

The grid is 9 values of X₁ in [-1.5, 1.5] by 25 of y in [-3, 3]. A second covariate adds X₂/2 to y,
and the grid then runs along X₂ = X₁/3.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from common import header, row

import jaxcde as cde

NOISES = ["heteroscedastic", "bimodal", "skewed", "heavy_tailed"]
X, Y, LEVELS = np.linspace(-1.5, 1.5, 9), np.linspace(-3, 3, 25), np.array([0.1, 0.5, 0.9])

parser = argparse.ArgumentParser()
parser.add_argument("n", type=int)
parser.add_argument("samples", type=int)
parser.add_argument("--covariates", type=int, nargs="+", default=[1, 2])
parser.add_argument("--curves", nargs="+", default=["pdf"])
parser.add_argument("--estimator", default="double_kernel")
args = parser.parse_args()
estimator = getattr(cde, args.estimator)


@jax.jit
def bands(key, x, y):
    model, grid = cde.select(estimator(x, y))[0], np.c_[X, X / 3][:, : x.shape[1]]
    across = {"pdf": Y, "cdf": Y, "quantile": LEVELS}
    return {of: cde.confidence_band(key, model, grid, across.get(of), of) for of in args.curves}


def holds(band, of, truth, d):
    shift = (d - 1) * X[:, None] / 6
    if of == "quantile":
        low, high = (truth.cdf(X[:, None], np.asarray(end) - shift) for end in band[1:])
        return np.all((low <= LEVELS) & (high >= LEVELS))
    slopes = np.c_[2 * np.cos(2 * X), 0 * X + 0.5][:, :d].squeeze()
    curves = {"mean": np.sin(2 * X) + shift[:, 0], "slope": slopes}
    true = curves[of] if of in curves else getattr(truth, of)(X[:, None], Y - shift)
    # float32 rounds a cdf in the far tail to either side of its limit.
    return np.all((band.lower <= true + 1e-6) & (true <= band.upper + 1e-6))


header(
    f"n = {args.n:,}, {args.samples} samples: coverage (median half-width)", "covariates", *NOISES
)
for d in args.covariates:
    cells = {of: [] for of in args.curves}
    for name in NOISES:
        truth, results = getattr(cde.simulate, name)(), []
        for key in jax.random.split(jax.random.key(args.n + d), args.samples):
            first, second, third = jax.random.split(key, 3)
            (x, y), other = truth.sample(first, args.n), jax.random.normal(second, (args.n,))
            found = bands(third, jnp.c_[x, other][:, :d], y + (d - 1) * other / 2)
            results.append(
                [
                    (
                        holds(found[of], of, truth, d),
                        np.median(np.subtract(found[of].upper, found[of].lower)) / 2,
                    )
                    for of in cells
                ]
            )
        for of, (covered, widths) in zip(cells, np.transpose(results, (1, 2, 0))):
            cells[of].append(f"{covered.mean():.3f} ({np.median(widths):.2f})")
    for of, texts in cells.items():
        row(f"`{of}`", d, *texts)
