"""First calls, many sizes in one process, and warm times at sizes that padding suits least.

python benchmarks/core.py [STUDY ...] [--against CHECKOUT]

With another checkout of jaxcde, the two take turns, each in a process of its own.
"""

import argparse
import functools
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
from common import header, race, row, seconds, wavy

import jaxcde as cde

ROOT, KEY = Path(__file__).parents[1], jax.random.key(0)
PUBLISHED = ["double_kernel", "quantile_copula", "local_polynomial", "kernel_regression"]


def warm(function, *arguments, rounds=5, **options):
    return 1e3 * race(functools.partial(function, *arguments, **options), rounds=rounds)[1][0]


def first():
    """Seconds for two default fits of about 420 rows and eight queries."""
    x, y = wavy(526, 5)

    def session():
        model, at = cde.fit(x[:420], y[:420]), x[420:]
        repr(model)
        answers = [cde.quantile(model, at[:m], [0.05, 0.5, 0.95]) for m in (100, 101)]
        answers += [cde.log_pdf(model, at, y[420:]), cde.mean(model, at), cde.hdr(model, at, 0.9)]
        answers += [cde.sample(KEY, model, at), cde.diagnostics.coverage(model)]
        return answers, cde.quantile(cde.fit(x[:421], y[:421]), at[1:], [0.05, 0.5, 0.95])

    return {"a first session, s": seconds(session)}


def queries():
    out, at = {}, wavy(100, 5, seed=1)[0]
    for n in (420, 1000, 5000):
        model = cde.fit(*wavy(n, 5))
        out[f"default `mean`, 100 x, n = {n:,}, ms"] = warm(cde.mean, model, at, rounds=3)
        out[f"default `hdr`, 100 x, n = {n:,}, ms"] = warm(cde.hdr, model, at, 0.9, rounds=3)
    return out


def published():
    """Each size is one row past a padded size, which is the worst case."""
    out = {}
    for n in (129, 257, 513, 1025, 2049, 8193, 32_769):
        for name in PUBLISHED[: 4 if n < 20_000 else 2]:
            build, (x, y), rounds = (
                getattr(cde, name),
                wavy(n),
                41 if n < 1000 else 11 if n < 3000 else 2,
            )
            model = build(x, y)
            out[f"`{name}` loss, n = {n:,}, ms"] = warm(
                cde.loo_loss, model.params, model, rounds=rounds
            )
            out[f"`{name}` fit, n = {n:,}, ms"] = warm(cde.fit, x, y, build, rounds=rounds)
    return out


def batches():
    out, n, gradient = {}, 40_000, jax.jit(jax.grad(cde.loo_loss))
    for name in PUBLISHED:
        model = getattr(cde, name)(*wavy(n, 5 if name in PUBLISHED[:2] else 1))
        took = warm(gradient, model.params, model, rows=np.arange(128))
        out[f"`{name}`, a batch of 128, ns a pair"] = 1e6 * took / (128 * n)
    return out


def sizes():
    """The peak memory of 500 sizes in rising order, each with a short search."""
    began = time.perf_counter()
    for n in np.geomspace(50, 4501, 500) + np.arange(500):
        x, y = wavy(int(n), 2)
        for estimator in (cde.double_kernel, cde.ensemble):
            model = cde.select(estimator(x, y), max_steps=3)[0]
            jax.block_until_ready(cde.quantile(model, x[:100], [0.1, 0.9]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"500 sizes, peak GiB": peak, "500 sizes, s": time.perf_counter() - began}


def in_checkout(path, study):
    command, env = [sys.executable, __file__, study, "--json"], os.environ | {"PYTHONPATH": path}
    return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("studies", nargs="*", default=["first", "queries", "published", "batches"])
parser.add_argument("--against")
parser.add_argument("--json", action="store_true")
options = parser.parse_args()
if options.json:
    print(json.dumps(globals()[options.studies[0]]()))
    sys.exit()
header("", "here", *["there", "ratio"] * bool(options.against))
for study in options.studies:
    here = in_checkout(str(ROOT), study)
    there = options.against and in_checkout(options.against, study)
    for name, value in here.items():
        row(name, value, *([there[name], value / there[name]] if there else []))
