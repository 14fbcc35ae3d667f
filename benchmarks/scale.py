"""From a thousand rows to millions, from host arrays, beside pyvinecopulib and KDEpy.

python benchmarks/scale.py [sizes] [copula] [grid] [growth] [three] [accuracy] [batches] [queries]
"""

import functools
import itertools
import subprocess
import sys

import jax
import numpy as np
from common import LAWS, drawn, header, race, row, score, seconds, wavy

import jaxcde as cde
from jaxcde.model import moved_to

GPU = jax.default_backend() == "gpu"
LOSS = jax.jit(jax.value_and_grad(cde.loo_loss))


def tll(x, y):
    import pyvinecopulib as pv

    controls = pv.FitControlsBicop(family_set=[pv.BicopFamily.tll])
    return pv.Bicop.from_data(pv.to_pseudo_obs(np.c_[x, y]), controls=controls)


def fitted(name, law, n):
    return functools.partial(cde.fit, *drawn(law, int(n)), getattr(cde, name))


def fresh(*arguments):
    """The first and the warm time, in a process that has compiled nothing."""
    command = [sys.executable, __file__, "--fit", *map(str, arguments)]
    return map(float, subprocess.check_output(command, text=True).split())


def sizes():
    counts = [1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000]
    header("Warm `fit`, s: the median law and the slowest", *(f"{n:,}" for n in counts))
    for name in ("double_kernel", "quantile_copula", "local_polynomial", "kernel_regression"):
        times = ([race(fitted(name, law, n), rounds=1)[1][0] for law in LAWS] for n in counts)
        row(f"`{name}`", *(f"{np.median(each):.2g}, {max(each):.2g}" for each in times))


def copula():
    n = 10**7 if GPU else 10**6
    header(f"`quantile_copula`, n = {n:,}", "first call, s", "warm, s", *["TLL, s"] * (not GPU))
    for law in ["wavy"] if GPU else LAWS:
        theirs = [] if GPU else [seconds(functools.partial(tll, *drawn(law, n)))]
        row(law, *fresh("quantile_copula", law, n), *theirs)


def grid():
    from KDEpy import FFTKDE

    header(
        "A density on a grid, n = 1,000,000",
        "our first call, ms",
        "warm",
        "FFTKDE",
        "largest errors over the peak",
    )
    for (d, size), law in itertools.product(((2, 256), (1, 1024)), LAWS):
        data, h = np.column_stack(drawn(law, 10**6))[:, -d:].copy(), 0.1

        def theirs(data=data, h=h, size=size):
            return FFTKDE(bw=h).fit(data).evaluate(size)

        def ours(data=data, h=h, points=theirs()[0]):  # noqa: B008
            return cde.pdf(cde.kernel_density(data, bandwidths={"x": h}), points)

        jax.clear_caches()
        ((first, _), times), (points, values) = race(ours, theirs), theirs()
        some = np.argsort(-values)[: len(values) // 4][:: len(values) // 64]
        exact = [np.exp(-((p - data) ** 2).sum(1) / (2 * h * h)).mean() for p in points[some]]
        exact = np.array(exact) / (2 * np.pi * h * h) ** (d / 2)
        errors = (abs(np.asarray(v)[some] - exact).max() / max(exact) for v in (ours(), values))
        row(
            f"{d}-D, {law}",
            first * 1e3,
            *times * 1e3,
            ", ".join(f"{error:.0e}" for error in errors),
        )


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
    header("`fit`, two covariates, n = 1,000,000", "first call, s", "warm, s")
    other = np.random.default_rng(1).normal(size=10**6)
    for name, law in itertools.product(("double_kernel", "quantile_copula"), list(LAWS)[:3]):
        x, y = drawn(law, 10**6)
        tune = functools.partial(cde.fit, np.c_[x, other], y + other / 2, getattr(cde, name))
        row(f"`{name}`, {law}", *np.ravel(race(tune, rounds=1)))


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


STUDIES = ["sizes", "copula", "grid", "growth", "three", "accuracy", "batches", "queries"]
if sys.argv[1:2] == ["--fit"]:
    print(*np.ravel(race(fitted(*sys.argv[2:]), rounds=1)))
else:
    for study in sys.argv[1:] or STUDIES:
        globals()[study]()
