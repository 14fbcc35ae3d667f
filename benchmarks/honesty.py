"""The default `fit` on small, wide and large simulated samples.

python benchmarks/honesty.py [small] [growth] [million]
"""

import itertools
import resource
import sys
import time
import warnings

import jax
import numpy as np
from common import header, row, score
from scipy import stats

import jaxcde as cde

TESTED, SAMPLES = 500, 6
MEANS = {
    "none": lambda x: 0 * x[:, 0],
    "one": lambda x: x[:, 0],
    "all": lambda x: 1.5 * x.sum(1) / x.shape[1] ** 0.5,
}


def least_squares(x, y, test_x, test_y):
    """The score of a linear model's Student t predictions."""
    x, test_x = (np.c_[np.ones(len(rows)), rows] for rows in (x, test_x))
    if (freedom := len(x) - x.shape[1]) < 3:
        return np.inf
    solver = np.linalg.pinv(x)
    variance = ((y - x @ solver @ y) ** 2).sum() / freedom * (1 + ((test_x @ solver) ** 2).sum(1))
    return score(stats.t.logpdf(test_y, freedom, test_x @ solver @ y, variance**0.5))


def one_sample(n, d, signal, seed):
    rng = np.random.default_rng([n, d, seed])
    x = rng.normal(size=(n + TESTED, d))
    y = MEANS[signal](x) + rng.normal(size=len(x))
    (x, test_x), (y, test_y) = np.split(x, [n]), np.split(y, [n])
    model = cde.fit(x, y)
    given = cde.predict(model, test_x)
    low, high = np.asarray(given.quantile([0.05, 0.95])).T
    with warnings.catch_warnings(action="ignore"):
        plain = cde.fit(x, y, cde.double_kernel)
    return (
        np.mean((low < test_y) & (test_y < high)),
        score(np.asarray(given.log_pdf(test_y))),
        float(cde.diagnostics.log_score(model)),
        least_squares(x[:, :0], y, test_x[:, :0], test_y),
        least_squares(x, y, test_x, test_y),
        score(np.asarray(cde.log_pdf(plain, test_x, test_y))),
    )


def small():
    header("n", "Covariates", "Signal", "90% intervals", "Behind the best", "Held out less own")
    for n, d, signal in itertools.product((30, 100, 500), (1, 10, 100), MEANS):
        if (d, signal) != (1, "all"):
            found = np.mean([one_sample(n, d, signal, seed) for seed in range(SAMPLES)], 0)
            covered, held_out, own, *peers = found
            row(
                n,
                d,
                signal,
                f"{covered:.2f}",
                f"{held_out - min(peers):.2f}",
                f"{held_out - own:.2f}",
            )


def interacting(n, d):
    """The rows, and their true log-densities."""
    rng = np.random.default_rng(n)
    x, noise = rng.normal(size=(n, d)), rng.normal(size=n)
    spread = 0.3 + 0.2 * abs(x[:, 4])
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3] / 2 + spread * noise
    return x, y, stats.norm.logpdf(noise) - np.log(spread)


def on_many(n, d, repeats):
    """Seconds to fit and give a first answer, and the nats behind the truth."""
    (x, y, _), (test_x, test_y, truth) = interacting(n, d), interacting(2001, d)
    for _ in range(repeats):
        began = time.perf_counter()
        model = cde.fit(x, y)
        jax.block_until_ready(cde.log_pdf(model, test_x[0], test_y[0]))
        took = time.perf_counter() - began
    return (
        f"{took:.1f}",
        f"{score(np.asarray(cde.log_pdf(model, test_x, test_y))) + truth.mean():.3f}",
    )


def growth():
    header("n, with 8 covariates", "Warm, s", "Behind the truth")
    for n in (200, 2000, 20_000, 200_000):
        row(f"{n:,}", *on_many(n, 8, 2))


def million():
    header("1,000,000 × 20: first call, s", "Behind the truth", "GiB")
    row(*on_many(10**6, 20, 1), f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f}")


for study in sys.argv[1:] or ["small", "growth", "million"]:
    globals()[study]()
