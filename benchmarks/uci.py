"""The default `fit` on every standard split of the UCI regression benchmark.

python benchmarks/uci.py SET.npz ...

Each file has `x`, `y` and `test`, a Boolean row for each split.
"""

import sys
from pathlib import Path

import numpy as np
from common import header, row

import jaxcde as cde

header("Set", "Splits", "Score", "Standard error")
for path in map(Path, sys.argv[1:]):
    x, y, splits = (np.load(path)[name] for name in ("x", "y", "test"))
    scores = [-np.mean(np.asarray(cde.log_pdf(cde.fit(x[~t], y[~t]), x[t], y[t]))) for t in splits]
    row(
        path.stem,
        len(scores),
        f"{np.mean(scores):.3f}",
        f"{np.std(scores) / len(scores) ** 0.5:.3f}",
    )
