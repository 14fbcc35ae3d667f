"""`effect` under confounding: coverage, and width against the efficiency bound.

    python benchmarks/effects.py LAW[,LAW] ROWS COVARIATES SAMPLES [CURVE ...]
    python benchmarks/effects.py speed

Each band is uniform, at 95%, for the difference from the first value, under the default `fit`.
"""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from common import header, race, row
from scipy import special, stats

import jaxcde as cde

LEVELS = np.linspace(0.1, 0.9, 9)
POPULATION = 400_000


class Law(NamedTuple):
    """y is normal given a and x, or if `skewed` its logarithm is. Only two covariates matter."""

    index: Callable  # The log odds of a = 1, or the mean of a dose.
    centre: Callable
    spread: Callable
    skewed: bool = False
    dose: bool = False

    def draw(self, rng, n, d):
        x = rng.normal(size=(n, d))
        index = self.index(*x.T[[0, 1 % d]])
        a = index + rng.normal(size=n) if self.dose else 1.0 * (rng.logistic(size=n) < index)
        y = self.at(a, x).rvs(random_state=rng)
        return a, x, y

    def at(self, a, x):
        centre, spread = (f(a, *x.T[[0, 1 % x.shape[1]]]) for f in (self.centre, self.spread))
        return (
            stats.lognorm(spread, 0, np.exp(centre)) if self.skewed else stats.norm(centre, spread)
        )


LAWS = {
    "additive": Law(
        lambda u, v: 0.6 * u + 0.3 * v, lambda a, u, v: a + u + np.sin(2 * v), lambda a, u, v: 0.7
    ),
    "shape": Law(
        lambda u, v: np.tanh(2 * u) - 0.7,
        lambda a, u, v: 0.3 * a + 0.3 * u + 0.2 * abs(v),
        lambda a, u, v: 0.3 + 0.1 * a + 0.1 * np.tanh(u),
        skewed=True,
    ),
    "products": Law(
        lambda u, v: np.tanh(u * v) + 0.4 * u,
        lambda a, u, v: u * v + a * (1 + u),
        lambda a, u, v: 0.7,
    ),
    "waves": Law(
        lambda u, v: np.sin(u + v) + 0.5,
        lambda a, u, v: (1 + a / 2) * np.sin(u + v) + a * (u > v),
        lambda a, u, v: 0.5,
    ),
    "dose": Law(
        lambda u, v: 0.5 * u,
        lambda a, u, v: np.sin(2 * a) + u + a * v / 2,
        lambda a, u, v: 0.7,
        dose=True,
    ),
}


def truths(law, d, values):
    """By curve: its points, its true differences, and the efficient half-width for one row."""
    a, x, y = law.draw(np.random.default_rng(0), POPULATION, min(d, 2))
    grid, each = np.quantile(y, LEVELS), [law.at(value, x) for value in values]
    fine = np.quantile(y, special.expit(np.linspace(-7, 7, 100)))
    cdfs = [[local.cdf(point).mean() for point in fine] for local in each]
    quantiles = [np.interp(LEVELS, cdf, fine) for cdf in cdfs]

    def terms(of, k):
        """The efficient influence function, plus the truth."""
        local, chance = each[k], special.expit((2 * k - 1) * law.index(*x.T[[0, 1 % d]]))
        weights, points = (a == values[k]) / chance, quantiles[k] if of == "quantile" else grid
        if of == "mean":
            return (local.mean() + weights * (y - local.mean()))[None]
        if of == "pdf":
            return local.pdf(points[:, None])
        below = local.cdf(points[:, None])
        below += weights * ((y <= points[:, None]) - below)
        if of == "cdf":
            return below
        slopes = local.pdf(points[:, None]).mean(1, keepdims=True)
        return points[:, None] - (below - below.mean(1, keepdims=True)) / slopes

    def truth(of):
        if of == "quantile":
            return np.array(quantiles)
        if of == "mean":
            return np.array([local.mean().mean() for local in each])
        return np.array([getattr(local, of)(grid[:, None]).mean(1) for local in each])

    def bound(of):
        if law.dose or of == "pdf":  # Those have no root-n estimate.
            return np.nan
        covariance = np.atleast_2d(np.cov(terms(of, 1) - terms(of, 0)))
        errors, rng = np.sqrt(np.diag(covariance)), np.random.default_rng(0)
        draws = rng.multivariate_normal(0 * errors, covariance, 100_000)
        return np.quantile(abs(draws / errors).max(1), 0.95) * errors.mean()

    points = {"mean": None, "cdf": grid, "quantile": LEVELS, "pdf": grid}
    return {of: (at, truth(of)[1:] - truth(of)[0], bound(of)) for of, at in points.items()}


def study(name, n, d, samples, curves):
    law, found = LAWS[name], {of: [] for of in curves}
    values = [0.0, -1.0, -0.5, 0.5, 1.0] if law.dose else [0.0, 1.0]
    true = truths(law, d, values)
    for seed in range(1, samples + 1):
        a, x, y = law.draw(np.random.default_rng(seed), n, d)
        model = cde.fit(np.c_[a, x], y)
        for of in curves:
            points, truth, _ = true[of]
            band = cde.effect(jax.random.key(seed), model, 0, values[1:], points, of, values[0])
            _, lower, upper = np.asarray(band)
            found[of].append(
                [((lower <= truth) & (truth <= upper)).all(), (upper - lower).mean() / 2]
            )
    cells = []
    for of in curves:
        held, widths = np.transpose(found[of])
        ratio = np.median(widths) * n**0.5 / true[of][2]
        width = f"±{np.median(widths):.2g}" if np.isnan(ratio) else f"{ratio:.2f}x"
        width = width if np.isfinite(np.median(widths)) else "no width"
        unbounded = f" ({np.isinf(widths).mean():.0%} unbounded)" * bool(np.isinf(widths).any())
        cells.append(f"{held.mean():.3f}, {width}{unbounded}")
    row(name, f"{n:,}", d, samples, *cells)


def speed():
    header("Law", "Rows", "Warm `fit`, s", "`effect`: mean", "quantiles", "First call of each")
    for name, n in [("additive", 200), ("additive", 2000), ("dose", 2000), ("additive", 20_000)]:
        a, x, y = LAWS[name].draw(np.random.default_rng(0), n, 5)
        fit = functools.partial(cde.fit, np.c_[a, x], y)

        def ask(*curve, model=fit()):  # noqa: B008
            return cde.effect(jax.random.key(0), model.replace(), 0, 1, *curve, against=0)

        first, warm = race(fit, ask, functools.partial(ask, LEVELS, "quantile"), rounds=3)
        row(name, f"{n:,}", *warm, f"{first[1]:.1f}, {first[2]:.1f}")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The groups do not overlap")
    if sys.argv[1] == "speed":
        speed()
    else:
        curves = sys.argv[5:] or ["mean", "cdf", "quantile", "pdf"]
        header("Law", "Rows", "Covariates", "Samples", *curves)
        for name in sys.argv[1].split(","):
            study(name, *map(int, sys.argv[2:5]), curves)
