"""What the benchmarks share: a clock, a test model and Markdown tables."""

import os
import platform
import time
from pathlib import Path

import jax
import numpy as np


def seconds(function):
    began = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - began


def race(*functions, rounds=5):
    """Each function's first time and its median warm time. They take turns, to share any drift."""
    times = np.array([[seconds(function) for function in functions] for _ in range(rounds + 1)])
    return times[0], np.median(times[1:], 0)


def wavy(n, d=1, seed=0):
    """X normal and Y = sin 2X₁ + (0.3 + 0.2|X₁|) noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d))
    return x, np.sin(2 * x[:, 0]) + (0.3 + 0.2 * abs(x[:, 0])) * rng.normal(size=n)


def drawn(law, n, seed=0):
    """One covariate and a response, from one of `LAWS`."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, n))
    return LAWS[law](x, noise, rng)


LAWS = {
    "normal": lambda x, e, rng: (x, x + e),
    "wavy": lambda x, e, rng: (x, np.sin(2 * x) + (0.3 + 0.2 * abs(x)) * e),
    "heavy tails": lambda x, e, rng: (x, x + rng.standard_t(2, len(x))),
    "log-normal": lambda x, e, rng: (np.exp(x), np.exp(x / 2 + e / 2)),
    "two branches": lambda x, e, rng: (x, rng.choice([-1, 1], len(x)) * (1 + x) + 0.3 * e),
    "rounded": lambda x, e, rng: ((40 + 10 * x).round(), (x + e).round(1)),
}


def split(folder, name, fold=0):
    """Training and test rows of a CSV file whose last column is y, at most 2,000 of each."""
    rows = np.loadtxt(Path(folder) / f"{name}.csv", delimiter=",", skiprows=1)
    held = np.arange(len(rows)) % 5 == fold
    train, test = rows[~held][:2000], rows[held][:2000]
    return train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]


def score(log_densities):
    return float(-np.maximum(np.asarray(log_densities, float), -20).mean())


def header(*cells):
    device = jax.devices()[0].device_kind
    print(f"\nJAX {jax.__version__} on {device}, {os.cpu_count()} {platform.machine()} cores\n")
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells):
    text = (
        f"{c:,.0f}"
        if isinstance(c, float) and c >= 1000
        else f"{c:.3g}"
        if isinstance(c, float)
        else str(c)
        for c in cells
    )
    print("| " + " | ".join(text) + " |", flush=True)
