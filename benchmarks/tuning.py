"""`fit` beside statsmodels' likelihood cross-validation and hdrcde, and searches under `vmap`.

python benchmarks/tuning.py DATA_FOLDER [plain] [linear] [wage1] [batch] [parametric]
"""

import functools
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from common import LAWS, drawn, header, race, row, score, seconds, split, wavy

import jaxcde as cde

COLD = "import common, jaxcde as cde; cde.fit(*common.wavy(2000), cde.double_kernel).params"


def statsmodels(x, y, kinds):
    from statsmodels.nonparametric.kernel_density import KDEMultivariateConditional

    found = []
    took = seconds(lambda: found.append(KDEMultivariateConditional(y, x, "c", kinds, bw="cv_ml")))
    return found[0], took


def plain():
    x, y = wavy(2000)
    _, theirs = statsmodels(x, y, "c")
    header("`fit`, n = 2,000", "seconds", "against statsmodels")
    row("statsmodels `cv_ml`", theirs, "")
    run = functools.partial(
        subprocess.check_call, [sys.executable, "-c", COLD], cwd=Path(__file__).parent
    )
    _, (cold,) = race(run, rounds=3)
    row("`double_kernel`, with import and compilation", cold, f"{theirs / cold:.1f}x")
    names = ["double_kernel", "quantile_copula", "local_polynomial"]
    _, warm = race(*(functools.partial(cde.fit, x, y, getattr(cde, name)) for name in names))
    for name, time in zip(names, warm):
        row(f"`{name}`, warm", time, f"{theirs / time:.0f}x")


def linear():
    header("Warm `fit`", "`double_kernel`, s", "`local_polynomial`, s", "ratio")
    for n in (1000, 2000, 10_000):
        fits = (
            functools.partial(cde.fit, *wavy(n, seed=1), e)
            for e in (cde.double_kernel, cde.local_polynomial)
        )
        _, (plain, linear) = race(*fits, rounds=2)
        row(f"n = {n:,}", plain, linear, f"{linear / plain:.1f}x")


def wage1():
    header("`wage1`, mean of 5 folds", "seconds", "held-out score")
    results = []
    for fold in range(5):
        x, y, test_x, test_y = split(sys.argv[1], "wage1", fold)
        peer, took = statsmodels(x, y, "cccuu")
        tune = functools.partial(
            cde.fit, x, y, cde.double_kernel, kinds=["continuous"] * 3 + ["unordered"] * 2
        )
        scores = np.log(peer.pdf(test_y, test_x)), cde.log_pdf(tune(), test_x, test_y)
        results.append([[took, score(scores[0])], [race(tune)[1][0], score(scores[1])]])
    for name, (time, loss) in zip(
        ["statsmodels `cv_ml`", "`double_kernel`, warm"], np.mean(results, 0)
    ):
        row(name, time, f"{loss:.3f}")


def batch():
    header("1,000 data sets of n = 200", "first call, s", "warm, s")
    xs, ys = (
        jax.device_put(np.array(part, "f4"))
        for part in zip(*(wavy(200, seed=s) for s in range(1000)))
    )
    one = jax.jit(lambda x, y: cde.select(cde.double_kernel(x, y))[0].params)
    batched, pairs = jax.jit(jax.vmap(one)), list(zip(xs, ys))
    times = race(lambda: batched(xs, ys), lambda: [one(*pair) for pair in pairs], rounds=2)
    for name, cold, warm in zip(["one `vmap`", "a loop"], *times):
        row(name, cold, warm)


def parametric():
    """hdrcde's own grid has 15 x by 100 y. Its bandwidths follow a rule, as its search fails."""
    header("`local_parametric`, n = 100, warm s", "`fit`", "`pdf` on a grid", "hdrcde on that grid")
    for law in LAWS:
        x, y = drawn(law, 100)
        tune = functools.partial(cde.fit, x, y, cde.local_parametric)
        grid = np.linspace(x.min(), x.max(), 15), np.linspace(y.min(), y.max(), 100)
        ours = race(tune, functools.partial(cde.pdf, tune(), *grid, grid=True), rounds=3)[1]
        rows = "\n".join(f"{a} {b}" for a, b in zip(x, y))
        script = Path(__file__).parent / "peers" / "hdrcde.R"
        row(law, *ours, float(subprocess.check_output(["Rscript", script], input=rows, text=True)))


for study in sys.argv[2:] or ["plain", "linear", "wage1", "batch", "parametric"]:
    globals()[study]()
