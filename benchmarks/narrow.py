"""`confidence_band` for the default `fit`: coverage, and width against an oracle's.

    python benchmarks/narrow.py LAW:ROWS:COVARIATES:SAMPLES ...
    python benchmarks/narrow.py speed

Each band is uniform, at 95%, over 8 fixed x. The oracle is the estimate ± c times its root mean
squared error over the samples, with the least c that covers in 95% of them.
"""

import functools
import sys

import jax
import numpy as np
from common import header, race, row
from scipy import special, stats

import jaxcde as cde

LEVELS = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
POINTS, GRID = 8, 16
FIRST_SEED = 1000  # Lower ones guided the pilot's constants.
FOLLOW_UP = 4.0
ROUNDING = 1e-6  # float32 rounds a cdf in the far tail to either side of its limit.


class Mixed:
    """Two laws, of which the first has the chance `share`."""

    def __init__(self, share, first, second):
        self.share, self.laws = share, (first, second)

    def _average(self, name, *points):
        first, second = (getattr(law, name)(*points) for law in self.laws)
        return self.share * first + (1 - self.share) * second

    pdf = functools.partialmethod(_average, "pdf")
    cdf = functools.partialmethod(_average, "cdf")
    mean = functools.partialmethod(_average, "mean")

    def ppf(self, levels):
        low, high = np.sort(np.broadcast_arrays(*(law.ppf(levels) for law in self.laws)), 0)
        for _ in range(50):
            under = self.cdf(middle := (low + high) / 2) < levels
            low, high = np.where(under, middle, low), np.where(under, high, middle)
        return high


class Zero:
    def pdf(self, y):
        return 1.0 * (y == 0)

    def cdf(self, y):
        return 1.0 * (y >= 0)

    def ppf(self, levels):
        return 0 * levels

    def mean(self):
        return 0.0


def bimodal(centre, gap):
    sd = np.sqrt(1 - gap**2) / 2
    return Mixed(0.5, stats.norm(centre - gap / 2, sd), stats.norm(centre + gap / 2, sd))


# Of five functions of x. With fewer covariates than that, the first ones repeat.
LAWS = {
    "kink": lambda u, v, a, b, c: stats.norm(np.sin(2 * u) + v / 2, 0.3 + 0.2 * abs(u)),
    "additive": lambda u, v, a, b, c: stats.t(
        5, u + np.sin(2 * v) + abs(a) / 2 + b / 4 + c / 10, 0.6
    ),
    "skewed": lambda u, v, a, b, c: stats.lognorm(
        0.5 + 0.15 * np.tanh(v), 0, np.exp(u / 2 + a / 4)
    ),
    "splitting": lambda u, v, a, b, c: bimodal(v / 2, 0.93 * special.expit(2 * u + 1.5)),
    "products": lambda u, v, a, b, c: stats.norm(u * v + a * b / 2, 0.7),
    "waves": lambda u, v, a, b, c: stats.norm(np.sin(1.5 * u) * np.cos(1.5 * v), 0.5),
    "counts": lambda u, v, a, b, c: stats.nbinom(3, 3 / (3 + np.exp(0.5 + u / 2 + np.sin(v) / 2))),
    "zeros": lambda u, v, a, b, c: Mixed(
        special.expit(u / 2 - v), Zero(), stats.gamma(2, 0, np.exp(u / 2 + a / 4))
    ),
    "censored": lambda u, v, a, b, c: stats.weibull_min(1.5, 0, np.exp(u / 3 + np.sin(v) / 3)),
}


def law_at(name, x):
    return LAWS[name](*x.T[np.arange(5) % x.shape[1]])


def draw(name, rng, n, d):
    x = rng.normal(size=(n, d))
    y = law_at(name, x).ppf(rng.uniform(size=n))
    if name != "censored":
        return x, np.where(y < 1e-9, 0, y) if name == "zeros" else y, {}
    end = np.minimum(rng.exponential(3, n), FOLLOW_UP)
    return x, np.minimum(y, end), {"censored": end < y}


def truths(name, d):
    """The x, and by curve its second axis and its true values."""
    rng = np.random.default_rng(0)
    x = np.stack([rng.permutation(np.linspace(-1.5, 1.5, POINTS)) for _ in range(d)], 1)
    y = np.linspace(*np.quantile(draw(name, rng, 10_000, d)[1], [0.02, 0.98]), GRID)
    law, y = law_at(name, x), np.unique(np.round(y)) if name == "counts" else y
    pdf = law.pmf if name == "counts" else law.pdf
    curves = {"pdf": (y, pdf), "cdf": (y, law.cdf), "quantile": (LEVELS, law.ppf)}
    found = {of: (at, curve(at[:, None]).T) for of, (at, curve) in curves.items()}
    return x, found | ({} if name == "censored" else {"mean": (None, law.mean())})


def summary(bands, true):
    estimate, lower, upper = np.moveaxis(bands, 1, 0).reshape(3, len(bands), -1)
    true, slack = true.ravel(), ROUNDING * (1 + abs(true.ravel()))
    held = ((lower <= true + slack) & (true - slack <= upper)).all(1).mean()
    finite = np.isfinite(estimate).all(0)
    misses = abs(estimate - true)[:, finite]
    errors = np.sqrt((misses**2).mean(0)) + 1e-12
    oracle = np.quantile((misses / errors).max(1), 0.95) * errors.mean()
    widths = np.ma.masked_invalid((upper[:, finite] - lower[:, finite]) / 2)
    unbounded = np.isinf(upper - lower).mean()
    return f"{held:.3f}, {widths.mean() / oracle:.1f}x" + f" ({unbounded:.0%})" * bool(
        unbounded >= 0.005
    )


def study(name, n, d, samples):
    (at, true), found = truths(name, d), []
    for seed in range(FIRST_SEED, FIRST_SEED + samples):
        x, y, options = draw(name, np.random.default_rng([seed, n, d]), n, d)
        model, key = cde.fit(x, y, **options), jax.random.key(seed)
        found.append(
            [np.array(cde.confidence_band(key, model, at, true[of][0], of)) for of in true]
        )
    cells = (summary(np.array(each), true[of][1]) for of, each in zip(true, zip(*found)))
    row(name, f"{n:,}", d, samples, *cells)


def speed():
    header("Law", "Rows", "Covariates", "Warm `fit`, s", "pdf", "quantile", "mean", "First band")
    cells = [("kink", 200, 1), ("additive", 2000, 5), ("zeros", 2000, 20), ("products", 20_000, 5)]
    for name, n, d in [*cells, ("additive", 200_000, 20)]:
        (at, true), (x, y, _) = truths(name, d), draw(name, np.random.default_rng(0), n, d)
        fit = functools.partial(cde.fit, x, y)

        def band(of, model=fit(), at=at, true=true):  # noqa: B008
            return cde.confidence_band(jax.random.key(0), model.replace(), at, true[of][0], of)

        bands = (functools.partial(band, of) for of in ("pdf", "quantile", "mean"))
        first, warm = race(fit, *bands, rounds=2)
        row(name, f"{n:,}", d, *warm, first[1])


if __name__ == "__main__":
    if sys.argv[1] == "speed":
        speed()
    else:
        header("Law", "Rows", "Covariates", "Samples", "pdf", "cdf", "quantile", "mean")
        for name, *sizes in (cell.split(":") for cell in sys.argv[1:]):
            study(name, *map(int, sizes))
