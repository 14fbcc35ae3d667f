"""Millions of rows, beside pyvinecopulib and KDEpy, with ranks and transfers included.

python benchmarks/scale.py [copula] [grid] [growth] [three] [accuracy] [batches] [queries]
"""

import functools
import sys

import jax
import numpy as np
from common import header, race, row, score, seconds, wavy
from scipy import stats

import jaxcde as cde
from jaxcde.model import moved_to

GPU = jax.default_backend() == "gpu"
LOSS = jax.jit(jax.value_and_grad(cde.loo_loss))


def tll(x, y):
    import pyvinecopulib as pv

    controls = pv.FitControlsBicop(family_set=[pv.BicopFamily.tll])
    return pv.Bicop.from_data(pv.to_pseudo_obs(np.c_[x, y]), controls=controls)


def copula():
    x, y = wavy(10**7 if GPU else 10**6)
    header(f"`fit`, n = {len(y):,}", "first call, s", "warm, s")
    runs = {
        e: functools.partial(cde.fit, x, y, getattr(cde, e))
        for e in ("quantile_copula", "double_kernel")
    }
    if not GPU:
        runs["pyvinecopulib's TLL"] = functools.partial(tll, x, y)
    for name, first, warm in zip(runs, *race(*runs.values(), rounds=2)):
        row(name, first, warm)


def grid():
    from KDEpy import FFTKDE

    header("A density on a grid, n = 1,000,000", "warm, ms", "largest error over the peak")
    for d, size in ((2, 256), (1, 1024)):
        data, h = np.column_stack(wavy(10**6))[:, :d].copy(), 0.1

        def theirs(data=data, h=h, size=size):
            return FFTKDE(bw=h).fit(data).evaluate(size)

        def ours(data=data, h=h, points=theirs()[0]):  # noqa: B008
            return cde.pdf(cde.kernel_density(data, bandwidths={"x": h}), points)

        (points, values), model = theirs(), cde.kernel_density(data, bandwidths={"x": h})
        some = np.argsort(-values)[: len(values) // 4][:: len(values) // 256]
        exact = [stats.norm.pdf(p, data, h).prod(1).mean() for p in points[some]]
        errors = [abs(np.asarray(v)[some] - exact).max() / max(exact) for v in (values, ours())]
        _, times = race(theirs, ours, functools.partial(cde.pdf, model, points))
        names = "FFTKDE", "`kernel_density` and `pdf`", "`pdf` alone"
        for name, time, error in zip(names, times, [*errors, errors[1]]):
            row(f"{d}-D, {len(values):,} points: {name}", time * 1e3, f"{error:.0e}")


def growth():
    header(
        "Loss and gradient, tuned",
        "n = 100,000, ms",
        "1,000,000",
        "ratio",
        "scratch MiB",
        "",
        "ratio",
    )
    for name in ("double_kernel", "quantile_copula"):
        times, sizes = [], []
        for n in (10**5, 10**6):
            model = cde.fit(*wavy(n), getattr(cde, name))
            program = LOSS.lower(model.params, model).compile()
            times.append(
                race(functools.partial(program, model.params, model), rounds=3)[1][0] * 1e3
            )
            sizes.append(program.memory_analysis().temp_size_in_bytes / 2**20)
        row(f"`{name}`", *times, times[1] / times[0], *sizes, sizes[1] / sizes[0])


def three():
    header("Bandwidths of x₁, x₂ and y, n = 200,000", "loss and gradient, warm s")
    for *x, y in ((0.2, 0.2, 0.2), (0.12, 0.12, 0.12), (0.06, 0.25, 0.09), (0.05, 100, 0.085)):
        model = cde.double_kernel(*wavy(200_000, 2), bandwidths={"x": x, "y": y})
        row([*x, y], race(functools.partial(LOSS, model.params, model), rounds=1)[1][0])


def accuracy():
    """Every row's left-out log-density, at the rule of thumb, tuned, and in between."""
    n, rng = 300_000 if GPU else 40_000, np.random.default_rng(1)
    x, y = wavy(n, seed=1)
    responses = {
        "normal": y,
        "Cauchy": y + rng.standard_cauchy(n),
        "log-normal": np.exp(2 * y),
        "rounded, half zeros": np.maximum(y, 0).round(1),
    }
    scores = jax.jit(lambda model: model.left_out(None, True))
    header(f"n = {n:,}: largest error, and warm `fit`", "`double_kernel`", "`quantile_copula`")
    for name, y in responses.items():
        cells = []
        for build in (cde.double_kernel, cde.quantile_copula):
            tuned, exact, errors = cde.fit(x, y, build), build(x, y, engine="xla"), []
            for share in (0, 0.5, 1):
                params = {k: p + share * (tuned.params[k] - p) for k, p in exact.params.items()}
                found, true = (scores(model.replace(params=params)) for model in (tuned, exact))
                errors.append((abs(found - true) / np.maximum(abs(true), 1)).max())
            took = seconds(functools.partial(cde.fit, x, y, build))
            cells.append(f"{max(errors):.0e}, {took:.1f} s")
        row(name, *cells)


def batches():
    """Searches that see fewer rows, against ones that see them all."""
    header("Held-out score", "shortcut", "s", "full search", "s")
    held = wavy(10_000, 5, seed=1)

    def timed(function, *arguments, **options):
        found = []
        took = seconds(lambda: found.append(function(*arguments, **options)))
        return f"{score(cde.log_pdf(found[0], *held)):.4f}", took

    x, y = wavy(40_000, 5)
    row(
        "`double_kernel`, n = 40,000: mini-batches",
        *timed(cde.fit, x, y, cde.double_kernel, batch=128),
        *timed(cde.fit, x, y, cde.double_kernel, engine="xla"),
    )
    model = cde.ensemble(x[:16_000], y[:16_000])

    def thinned():
        return moved_to(cde.select(moved_to(model, model.sample.thinned(2000)))[0], model.sample)

    row("`ensemble`, n = 16,000: an eighth", *timed(thinned), *timed(lambda: cde.select(model)[0]))


def queries():
    header("100,000 queries, n = 1,000,000, warm s", "`log_pdf`", "`quantile`", "`mean`")
    x, y = wavy(10**5, seed=1)
    for name in ("double_kernel", "quantile_copula"):
        model = cde.fit(*wavy(10**6), getattr(cde, name))
        asks = (cde.log_pdf, x, y), (cde.quantile, x, 0.9), (cde.mean, x)
        row(f"`{name}`", *race(*(functools.partial(f, model, *a) for f, *a in asks), rounds=1)[1])


STUDIES = ["copula", "grid", "growth", "three", "accuracy", "batches", "queries"]
for study in sys.argv[1:] or STUDIES:
    globals()[study]()
