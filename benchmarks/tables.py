"""The default `fit` beside tree ensembles, on tables with categories and missing values.

python benchmarks/tables.py TABLE.csv.gz ...

y is the last column. The first 2,000 rows whose index is a multiple of 5 are tested, and the rows
off that fold train. It needs lightgbm and quantile-forest.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, row, score
from peers.trees import LEVELS, boosted, forest

import jaxcde as cde


def jaxcde(x, y, test_x, test_y):
    given = cde.predict(cde.fit(x, y), test_x)
    return np.asarray(given.quantile(LEVELS)), np.asarray(given.log_pdf(test_y))


def measured(method, *parts):
    """The CRPS, the log score, the seconds and the coverage of 85% intervals."""
    began = time.perf_counter()
    quantiles, logs = method(*parts)
    took, errors = time.perf_counter() - began, parts[-1][:, None] - quantiles
    crps = 2 * np.mean(errors * (LEVELS - (errors < 0)))
    covered = np.mean((errors[:, 1] > 0) & (errors[:, -2] < 0))
    return crps, np.nan if logs is None else score(logs), took, covered


header(
    "Table",
    "Rows by covariates",
    "CRPS over the better trees'",
    "Nats ahead",
    "85% intervals",
    "s: first, warm",
    "Boosted, s",
)
found = []
for path in map(Path, sys.argv[1:]):
    x = pd.read_csv(path)
    y = x.pop(x.columns[-1]).to_numpy(float)
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude=["number", "bool"]), "category"))
    tested = np.arange(len(x)) % 5 == 0
    parts = x[~tested], y[~tested], x[tested][:2000], y[tested][:2000]
    first, ours, trees, bagged = (measured(m, *parts) for m in (jaxcde, jaxcde, boosted, forest))
    found.append([ours[0] / min(trees[0], bagged[0]), trees[1] - ours[1], ours[2] / trees[2]])
    row(
        path.name.split(".")[0],
        "{:,} × {}".format(*parts[0].shape),
        f"{found[-1][0]:.3f}",
        f"{found[-1][1]:.3f}",
        f"{ours[3]:.2f}",
        f"{first[2]:.0f}, {ours[2]:.1f}",
        f"{trees[2]:.1f}",
    )
ratios, leads, times = np.transpose(found)
ratio, took = np.exp(np.log([ratios, times]).mean(1))
print(f"Geometric means: CRPS {ratio:.3f}, time {took:.2f}")
print(f"Mean lead: {leads.mean():.3f}")
