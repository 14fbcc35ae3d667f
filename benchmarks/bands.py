"""Confidence bands beside a plain recipe, lpcde and resampling; the tests' size and power.

python benchmarks/bands.py [recipe] [lpcde] [tests] [speed]
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from common import header, race, row, wavy
from scipy import stats

import jaxcde as cde

KEY = jax.random.key(0)


def draws(truth, n, count):
    return (map(np.asarray, truth.sample(key, n)) for key in jax.random.split(KEY, count))


def report(name, results, *more):
    covered, width = np.mean(results, 0)
    row(name, f"{covered:.3f}", f"{width:.3f}", *more)


def judge(lower, upper, true):
    return np.all((lower <= true) & (true <= upper)), np.mean(np.subtract(upper, lower)) / 2


def square_root_recipe(x, y, at, grid, h, rng):
    """Local quadratic weights, a fourth-order kernel and a square-root scale, in plain NumPy."""
    design, near = np.vander(x - at, 3, increasing=True), stats.norm.pdf(x, at, h["x"])
    a = np.linalg.solve(design.T * near @ design, design.T * near)[0]
    z = (y[:, None] - grid) / h["y"]
    b = stats.norm.pdf(z) * (3 - z * z) / 2 / h["y"]
    f, v = a @ b, a @ a * 0.476 / h["y"]
    deviations = (rng.standard_exponential((1000, len(x)), "f4") - 1) @ (
        a[:, None] * (b - f)
    ).astype("f4")
    c = np.quantile((abs(deviations) / np.sqrt(deviations.var(0) + 3 * v * v / 8)).max(1), 0.95)
    root = 2 * np.sqrt(np.maximum(f, 0) / v + 3 / 8)
    return [np.maximum(v * (np.maximum(root + s * c, 0) ** 2 / 4 - 3 / 8), 0) for s in (-1, 1)]


def recipe():
    header("n = 2,000, x = 0.5, y within 4 sd, 200 samples", "coverage", "mean half-width")
    grid, rng = np.sin(1) + 0.4 * np.linspace(-4, 4, 41), np.random.default_rng(0)
    for name in ("heteroscedastic", "bimodal"):
        truth, ours, theirs = getattr(cde.simulate, name)(), [], []
        for x, y in draws(truth, 2000, 200):
            model, true = cde.fit(x, y, cde.double_kernel), np.asarray(truth.pdf(0.5, grid))
            ours.append(judge(*cde.confidence_band(KEY, model, 0.5, grid)[1:], true))
            h = {key: float(value) for key, value in model.bandwidths.items()}
            theirs.append(judge(*square_root_recipe(x, y, 0.5, grid, h, rng), true))
        report(f"{name}: `confidence_band`", ours)
        report(f"{name}: the plain recipe", theirs)


def lpcde():
    import lpcde

    header(
        "n = 1,000, x = 0.5, 19 values of y, 100 samples", "coverage", "mean half-width", "seconds"
    )
    truth, grid = cde.simulate.heteroscedastic(), np.sin(1) + 0.4 * np.linspace(-2, 2, 19)
    true, rng, results = np.asarray(truth.pdf(0.5, grid)), np.random.default_rng(0), []
    for x, y in draws(truth, 1000, 100):
        began = time.perf_counter()
        ours = jax.device_get(cde.confidence_band(KEY, cde.fit(x, y, cde.double_kernel), 0.5, grid))
        middle = time.perf_counter()
        fitted = lpcde.lpcde(x, y, y_grid=grid, x=0.5)
        centre, error = (fitted.estimate[name].to_numpy() for name in ("est_RBC", "se_RBC"))
        covariance = np.asarray(fitted.cov_mat["CovMat_RBC"]) / np.outer(error, error)
        normal = rng.multivariate_normal(0 * grid, covariance, 2000, check_valid="ignore")
        width = np.quantile(abs(normal).max(1), 0.95) * error
        times = middle - began, time.perf_counter() - middle
        results.append(
            (
                judge(*ours[1:], true),
                judge(centre - width, centre + width, true),
                times,
                (max(abs(centre - true) / width), 0),
            )
        )
    ours, theirs, times, misses = np.transpose(results, (1, 0, 2))
    report("`fit` and `confidence_band`", ours, np.median(times[:, 0]))
    report("lpcde, bias-corrected and uniform", theirs, np.median(times[:, 1]))
    stretch = np.quantile(misses[:, 0], ours[:, 0].mean())
    row(
        "lpcde, stretched to the same coverage",
        f"{ours[:, 0].mean():.3f}",
        f"{stretch * theirs[:, 1].mean():.3f}",
        "",
    )


@jax.jit(static_argnums=1)
def p_values(key, n, effect):
    """The covariates are correlated, and so is the group with the first of them."""
    keys = jax.random.split(key, 4)
    first, second, noise = jax.random.normal(keys[0], (3, n))
    group = jax.random.bernoulli(keys[1], jax.nn.sigmoid(first))
    x = jnp.c_[first, 0.6 * first + 0.8 * second]
    wave, spread = jnp.sin(2 * first), (0.3 + 0.2 * abs(first)) * noise
    verdicts = (
        cde.independence_test(keys[2], cde.double_kernel(x, noise * (1 + effect * abs(first)))),
        cde.covariate_test(keys[2], cde.double_kernel(x, wave + spread + effect / 2 * x[:, 1]), 1),
        cde.group_test(
            keys[2],
            cde.double_kernel(first, wave + spread * (1 + effect * group)),
            1 * group,
            levels=2,
        ),
    )
    return jnp.stack([verdict.p_value for verdict in verdicts])


def tests():
    header(
        "Rejections at 5%, 1,000 samples", "`independence_test`", "`covariate_test`", "`group_test`"
    )
    for n in (200, 1000):
        for effect in (0.0, 0.5):
            found = np.array(
                [
                    p_values(key, n, effect)
                    for key in jax.random.split(KEY, 1000 if not effect else 200)
                ]
            )
            row(
                f"n = {n:,}, {'power (200 samples)' if effect else 'size'}",
                *(f"{r:.3f}" for r in (found <= 0.05).mean(0)),
            )


@jax.jit
def resampling(key, x, y, grid):
    def one(key):
        rows = jax.random.randint(key, (len(y),), 0, len(y))
        near, bumps = (jnp.exp(-(((grid[:, None] - v[rows]) / 0.05) ** 2) / 2) for v in (x, y))
        return near @ bumps.T / near.sum(1, keepdims=True)

    size = 1000 if jax.default_backend() == "gpu" else 2
    return jax.lax.map(one, jax.random.split(key, 1000), batch_size=size)


def speed():
    header("1,000 draws, n = 100,000, 64 by 64", "first call, s", "warm, s")
    (x, y), grid = wavy(100_000), np.linspace(-2, 2, 64, dtype="f4")
    model = cde.double_kernel(x, y, bandwidths={"x": 0.05, "y": 0.05})
    arrays = jax.device_put((x[:, 0].astype("f4"), y.astype("f4")))
    times = race(
        lambda: cde.confidence_band(KEY, model, grid, grid),
        lambda: resampling(KEY, *arrays, grid),
        rounds=1,
    )
    for name, first, warm in zip(["`confidence_band`", "resampling under `vmap`"], *times):
        row(name, first, warm)


for study in sys.argv[1:] or ["recipe", "lpcde", "tests", "speed"]:
    globals()[study]()
