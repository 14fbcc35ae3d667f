"""Every query on every estimator, first call and warm, for 10 values of x.

python benchmarks/sweep.py [n ...]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from common import header, race, row, wavy

import jaxcde as cde

KEY = jax.random.key(0)
ESTIMATORS = [
    "double_kernel",
    "quantile_copula",
    "local_polynomial",
    "ensemble",
    "local_parametric",
]
QUERIES = {
    "pdf": cde.pdf,
    "pdf, 100 y each": lambda m, x, y: cde.pdf(m, x, np.linspace(-3, 3, 100), grid=True),
    "log_pdf": cde.log_pdf,
    "cdf": cde.cdf,
    "quantile": lambda m, x, y: cde.quantile(m, x, 0.9),
    "mean": lambda m, x, y: cde.mean(m, x),
    "variance": lambda m, x, y: cde.variance(m, x),
    "expect": lambda m, x, y: cde.expect(m, x, jnp.cos),
    "sample": lambda m, x, y: cde.sample(KEY, m, x),
    "modes": lambda m, x, y: cde.modes(m, x),
    "hdr": lambda m, x, y: cde.hdr(m, x, 0.9),
    "effective_size": lambda m, x, y: cde.effective_size(m, x),
}


def cell(function, rounds=1):
    (first,), (warm,) = race(function, rounds=rounds)
    return (
        f"{first:.1f} s, {warm * 1e3:,.0f} ms"
        if warm > 0.01
        else f"{first:.1f} s, {warm * 1e3:.1f} ms"
    )


for n in map(int, sys.argv[1:] or [1000, 100_000]):
    x, y = wavy(n, seed=2)
    # A value of local_parametric takes a fit over all rows, so it gets few points and small n.
    names = ESTIMATORS if n <= 2000 else ESTIMATORS[:-1]
    header(f"n = {n:,}: first call, warm", *(f"`{name}`" for name in names))
    row("constructor", *(cell(lambda e=e, x=x, y=y: getattr(cde, e)(x, y)) for e in names))
    models = [getattr(cde, name)(x, y) for name in names]
    points = [wavy(10, seed=3)] * 4 + [wavy(2, seed=3)]
    for name, query in QUERIES.items():
        jax.clear_caches()
        row(name, *(cell(lambda q=query, m=m, p=p: q(m, *p)) for m, p in zip(models, points)))

header("1,000 queries, n = 10,000", "cdf, ms", "quantile", "hdr")
at, responses = wavy(1000, seed=3)
for name in ESTIMATORS[:3]:
    model = getattr(cde, name)(*wavy(10_000, seed=2))
    calls = (lambda q=QUERIES[q], m=model: q(m, at, responses) for q in ("cdf", "quantile", "hdr"))
    _, (base, *others) = race(*calls, rounds=3)
    row(f"`{name}`", base * 1e3, *(f"{time / base:.1f}x" for time in others))
