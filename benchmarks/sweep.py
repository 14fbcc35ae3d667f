"""Every function on every estimator, through arrays, frames and jit, first call and warm.

python benchmarks/sweep.py [--rows N ...] [--estimators NAME ...] [--functions NAME ...] [--no-jit]
"""

import argparse
import functools
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import header, row, seconds

import jaxcde as cde
from jaxcde import diagnostics

KEY, GRID = jax.random.key(0), np.linspace(0, 9, 100)
ESTIMATORS = [
    *("double_kernel", "quantile_copula", "local_polynomial", "local_parametric"),
    *("local_kriging", "ensemble", "joint_mixture"),
    *("adaptive_kernel", "trend_kernel", "full_bandwidth", "kernel_density", "kernel_regression"),
]
UNTRACED = "effect", "compare", "save and load"


def conditional(model):
    return model.name != "kernel_density"


def given(function, *more, **options):
    """A density's queries take no covariates."""
    return lambda m, x, y: function(m, *[x] * conditional(m), *more, **options)


def paired(function):
    return lambda m, x, y: function(m, *[x] * conditional(m), y)


def banded(function):
    return lambda m, x, y: function(
        KEY, m, *[x] * conditional(m), *[GRID] * (m.name != "kernel_regression")
    )


def round_trip(model, x, y):
    with tempfile.TemporaryDirectory() as folder:
        cde.save(Path(folder) / "model", model)
        return cde.load(Path(folder) / "model")


def first_mean(model):
    return cde.mean(model, *[1.0] * conditional(model))


FUNCTIONS = {
    "constructor": None,
    "fit": None,
    "loo_loss": lambda m, x, y: jax.value_and_grad(cde.loo_loss)(m.params, m),
    "pdf": paired(cde.pdf),
    "pdf, 100 y each": given(cde.pdf, GRID, grid=True),
    "log_pdf": paired(cde.log_pdf),
    "cdf": paired(cde.cdf),
    "predict": given(cde.predict),
    "quantile": given(cde.quantile, 0.9),
    "mean": given(cde.mean),
    "variance": given(cde.variance),
    "covariance": given(cde.covariance),
    "left_out": lambda m, x, y: cde.left_out(m, np.arange(10)).log_pdf(y),
    "slope": lambda m, x, y: cde.slope(m, x),
    "expect": given(cde.expect, jnp.cos),
    "sample": given(functools.partial(cde.sample, KEY)),
    "modes": given(cde.modes),
    "hdr": given(cde.hdr, 0.9),
    "moment_density": lambda m, x, y: cde.moment_density(m, x),
    "effective_size": lambda m, x, y: cde.effective_size(m, x if conditional(m) else y),
    "copula_density": lambda m, x, y: cde.copula_density(m, 0.5, GRID / 9),
    "bootstrap, 10 draws": lambda m, x, y: cde.bootstrap(KEY, m, first_mean, 10),
    "certainty_band": banded(cde.certainty_band),
    "confidence_band": banded(cde.confidence_band),
    "expected_shortfall": lambda m, x, y: given(cde.predict)(m, x, y).expected_shortfall(0.9),
    "effect": lambda m, x, y: cde.effect(KEY, m, 0, x[:3]),
    "independence_test": lambda m, x, y: cde.independence_test(KEY, m),
    "covariate_test": lambda m, x, y: cde.covariate_test(KEY, m, 0),
    "compare": lambda m, x, y: diagnostics.compare([m, m], *[x] * conditional(m), y),
    "energy_score": paired(diagnostics.energy_score),
    "ranks": paired(diagnostics.ranks),
    "log_score": paired(diagnostics.log_score),
    "coverage": paired(diagnostics.coverage),
    "crps": paired(diagnostics.crps),
    "pit": paired(diagnostics.pit),
    "conformal_set": lambda m, x, y: diagnostics.conformal_set(
        m, *((x, y, x) if conditional(m) else (y,))
    ),
    "save and load": round_trip,
}


def skewed(n, seed, name):
    """Not the model that the other benchmarks use: x is exponential, and y a gamma variable."""
    rng = np.random.default_rng(seed)
    x = rng.exponential(size=n)
    y = rng.gamma(2 + np.sqrt(x), 0.5 + 0.2 * np.cos(x))
    return x, np.c_[y, rng.normal(y)] if name == "joint_mixture" else y


def frames(x, y):
    return pd.DataFrame({"x": x}), pd.Series(y, name="y") if y.ndim == 1 else pd.DataFrame(y)


def hopeless(function, name, n):
    """Cells that would take many minutes on a CPU."""
    lattice = name in ("double_kernel", "quantile_copula", "kernel_density")
    if name == "local_parametric":
        return n > 10_000 or (n > 100 and function in ("fit", "loo_loss", "bootstrap, 10 draws"))
    return n > 10_000 and function == "loo_loss" and not lattice


def calls(function, name, data, model):
    """The function of x and y, the same for `jit`, and its x and y."""

    def build(x, y):
        return cde.kernel_density(y) if name == "kernel_density" else getattr(cde, name)(x, y)

    def fit(x, y):
        return cde.fit(y) if name == "kernel_density" else cde.fit(x, y, getattr(cde, name))

    jit = (lambda _: None) if name == "joint_mixture" else jax.jit  # It tunes its margins.
    if function == "constructor":
        return build, jit(build), data
    if function == "fit":
        return fit, jit(lambda x, y: cde.select(build(x, y))), data
    ask = FUNCTIONS[function]
    jitted = None if function in UNTRACED else functools.partial(jax.jit(ask), model)
    return functools.partial(ask, model), jitted, skewed(10, 1, name)


def timed(function, arguments, repeats=2):
    """The first and the warm time. A call of over a minute is not repeated."""
    first = seconds(lambda: function(*arguments))
    if first > 60:
        return first, np.nan
    return first, min(seconds(lambda: function(*arguments)) for _ in range(repeats))


def measure(function, name, data, model, jit):
    plain, jitted, arguments = calls(function, name, data, model)
    repeats = 1 if len(data[0]) > 100 else 3
    first, warm = timed(plain, arguments, repeats)
    framed = timed(plain, frames(*arguments), repeats)[1] if warm < 2 else np.nan
    traced = (
        timed(jitted, jax.device_put(arguments), repeats) if jit and jitted and warm < 2 else ()
    )
    return first, warm, framed, *(traced or (np.nan, np.nan))


def short(value):
    return "–" if np.isnan(value) else f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def main(rows, estimators, functions, no_jit):
    for n in rows:
        data, others = {name: skewed(n, 0, name) for name in estimators}, []
        models = {k: calls("constructor", k, rows, None)[0](*rows) for k, rows in data.items()}
        title = f"n = {n:,}: first call in s and warm in ms; the same under `jit`"
        header(title, *(f"`{name}`" for name in estimators))
        for function in functions:
            cells, times = [], []
            for name, model in models.items():
                jax.clear_caches()
                try:
                    if hopeless(function, name, n):
                        cells.append("not run")
                        continue
                    times.append(measure(function, name, data[name], model, not no_jit))
                    pairs = np.reshape(np.delete(times[-1], 2), (2, 2)) * [1, 1e3]
                    cells.append("; ".join(", ".join(map(short, pair)) for pair in pairs))
                except ValueError:  # The estimator has no such answer.
                    cells.append("")
            row(function, *cells)
            others += times
        first, warm, framed, jit_first, jit_warm = np.transpose(others)
        header("Against arrays", "median", "95th percentile")
        for name, values in (
            ("frames, added warm ms", (framed - warm) * 1e3),
            ("`jit`, ratio of first calls", jit_first / first),
            ("`jit`, ratio of warm calls", jit_warm / warm),
        ):
            if np.isfinite(values).any():
                row(name, *np.nanquantile(values, [0.5, 0.95]))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", nargs="+", type=int, default=[100, 10_000, 1_000_000])
parser.add_argument("--estimators", nargs="+", default=ESTIMATORS, choices=ESTIMATORS)
parser.add_argument("--functions", nargs="+", default=list(FUNCTIONS), choices=list(FUNCTIONS))
parser.add_argument("--no-jit", action="store_true")
main(**vars(parser.parse_args()))
