"""First calls, many sizes in one process, and warm times at the sizes that padding suits least.

python benchmarks/core.py [STUDY ...] [--against CHECKOUT]

With another checkout of jaxcde, the two take turns.
"""

import argparse
import importlib
import resource
import sys
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import header, race, row, seconds, wavy

KEY = jax.random.key(0)
PUBLISHED = ["double_kernel", "quantile_copula", "local_polynomial", "kernel_regression"]


def imported(checkout):
    """That checkout's package, beside any that was imported before."""
    for name in [name for name in sys.modules if name.startswith("jaxcde")]:
        del sys.modules[name]
    sys.path.insert(0, str(checkout))
    return importlib.import_module("jaxcde")


def report(name, values):
    row(name, *values, *(values[0] / other for other in values[1:]))


def warm(name, calls, rounds, unit=1e-3):
    report(name, race(*calls, rounds=rounds)[1] / unit)


def first(packages):
    """Two default fits of about 420 rows, and eight queries."""
    x, y = wavy(526, 5)

    def session(cde):
        model, at = cde.fit(x[:420], y[:420]), x[420:]
        repr(model)
        answers = [cde.quantile(model, at[:m], [0.05, 0.5, 0.95]) for m in (100, 101)]
        answers += [cde.log_pdf(model, at, y[420:]), cde.mean(model, at), cde.hdr(model, at, 0.9)]
        answers += [cde.sample(KEY, model, at), cde.diagnostics.coverage(model)]
        return answers, cde.quantile(cde.fit(x[:421], y[:421]), at[1:], [0.05, 0.5, 0.95])

    report("a first session, s", [seconds(partial(session, cde)) for cde in packages])


def queries(packages):
    at = wavy(100, 5, seed=1)[0]
    for n in (420, 2000):
        fitted = [(cde, cde.fit(*wavy(n, 5))) for cde in packages]
        for name, *more in (("mean",), ("hdr", 0.9)):
            calls = [partial(getattr(cde, name), model, at, *more) for cde, model in fitted]
            warm(f"default `{name}`, 100 x, n = {n:,}, ms", calls, 3)


def published(packages):
    """Each size is one row past a padded size, which is the worst case."""
    for n, rounds in {129: 41, 257: 41, 513: 41, 1025: 11, 2049: 9, 8193: 1, 32_769: 1}.items():
        x, y = wavy(n)
        for name in PUBLISHED[: 4 if n < 8000 else 1]:
            built = [(cde, getattr(cde, name)(x, y)) for cde in packages]
            calls = [partial(cde.loo_loss, model.params, model) for cde, model in built]
            warm(f"`{name}` loss, n = {n:,}, ms", calls, 5 * rounds)
            calls = [partial(cde.fit, x, y, getattr(cde, name)) for cde in packages]
            warm(f"`{name}` fit, n = {n:,}, ms", calls, rounds)


def batches(packages):
    n, rows = 40_000, np.arange(128)
    for name in PUBLISHED[:2]:
        data = wavy(n, 5)
        built = [(jax.jit(jax.grad(c.loo_loss)), getattr(c, name)(*data)) for c in packages]
        calls = [partial(gradient, model.params, model, rows=rows) for gradient, model in built]
        warm(f"`{name}`, a batch of 128, ns a pair", calls, 5, 1e-9 * len(rows) * n)


def sizes(packages):
    """The peak memory of 500 sizes in rising order, each with a short search. Run it alone."""
    (cde,), began = packages, time.perf_counter()
    for n in np.geomspace(50, 4501, 500) + np.arange(500):
        x, y = wavy(int(n), 2)
        for estimator in (cde.double_kernel, cde.ensemble):
            model = cde.select(estimator(x, y), max_steps=3)[0]
            jax.block_until_ready(cde.quantile(model, x[:100], [0.1, 0.9]))
    row("500 sizes, peak GiB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
    row("500 sizes, s", time.perf_counter() - began)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("studies", nargs="*", default=["first", "queries", "published", "batches"])
parser.add_argument("--against")
options = parser.parse_args()
checkouts = [Path(__file__).resolve().parents[1], *filter(None, [options.against])]
packages = [imported(checkout) for checkout in checkouts]
header("", "here", *["there", "ratio"] * bool(options.against))
for study in options.studies:
    globals()[study](packages)
