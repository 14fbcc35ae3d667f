"""What a damaged copy of a clean sample costs on clean test rows, in nats.

python benchmarks/damage.py [estimator ...]
"""

import sys

import numpy as np
from common import header, row, score

import jaxcde as cde

DAMAGE = {
    "rounded": lambda x, y, rng: (x, y.round()),
    "x rounded too": lambda x, y, rng: ((2 * x).round() / 2, y.round()),
    "duplicated": lambda x, y, rng: (np.tile(x, 2), np.tile(y, 2)),
    "one y of 1e6": lambda x, y, rng: (x, np.r_[1e6, y[1:]]),
    "2% contaminated": lambda x, y, rng: (x, np.r_[rng.normal(0, 100, 4), y[4:]]),
}


def scores(estimator, seed):
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, 5200))
    y = x + noise

    def held_out(train_x, train_y, unit=1.0):
        model = cde.fit(unit * train_x, unit * train_y, estimator)
        return score(cde.log_pdf(model, unit * x[200:], unit * y[200:]) + np.log(unit))

    clean = held_out(x[:200], y[:200])
    damaged = [held_out(*spoil(x[:200], y[:200], rng)) for spoil in DAMAGE.values()]
    return [clean, *(np.array([*damaged, held_out(x[:200], y[:200], 1e6)]) - clean)]


header("Mean (worst) of 20 samples", "clean score", *DAMAGE, "times 1e6")
for name in sys.argv[1:] or [
    "double_kernel",
    "quantile_copula",
    "local_polynomial",
    "local_kriging",
]:
    table = np.array([scores(getattr(cde, name), seed) for seed in range(20)])
    row(f"`{name}`", *(f"{a:.3f} ({b:.3f})" for a, b in zip(table.mean(0), table.max(0))))
