"""The exact leave-one-out loss and its gradient, beside plain JAX and, on a GPU, KeOps.

python benchmarks/loss.py [n] [wide]
"""

import functools
import resource
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from common import header, race, row, wavy

import jaxcde as cde

GPU = jax.default_backend() == "gpu"
LOSS = jax.jit(jax.value_and_grad(cde.loo_loss))


@jax.jit
@jax.value_and_grad
def plain_jax(log_h, data):
    index, rates = jnp.arange(len(data)), -jnp.exp(-2 * log_h) / 2

    @jax.checkpoint
    def one(item):
        scores = (item[0] - data) ** 2 * rates
        near = jnp.where(index == item[1], -jnp.inf, scores[:, :-1].sum(1))
        return jax.nn.logsumexp(near) - jax.nn.logsumexp(near + scores[:, -1])

    return jax.lax.map(one, (data, index), batch_size=1024 if GPU else 64).mean() + log_h[-1]


@jax.jit
@jax.value_and_grad
def plain_product(log_h, data):
    index, z = jnp.arange(len(data)), data * jnp.exp(-log_h)
    x, y, halves = z[:, :-1], z[:, -1], (z[:, :-1] ** 2).sum(1) / 2

    @jax.checkpoint
    def one(item):
        near = jnp.dot(x, item[0], precision="highest") - halves
        near = jnp.where(index == item[2], -jnp.inf, near)
        return jax.nn.logsumexp(near) - jax.nn.logsumexp(near - (item[1] - y) ** 2 / 2)

    return jax.lax.map(one, (x, y, index), batch_size=1024 if GPU else 128).mean() + log_h[-1]


@np.errstate(all="ignore")
def keops(log_h, data):
    """One pass by hand, with no guard against underflow."""
    from pykeops.numpy import LazyTensor

    z, d = np.asarray(data * np.exp(-log_h), "f4"), data.shape[1] - 1
    squares = (LazyTensor(z[:, None]) - LazyTensor(z[None])) ** 2
    near = (-0.5 * squares[:d].sum(-1)).exp()
    joint = near * (-0.5 * squares[d]).exp()
    sums = near.concat(near * squares[:d]).concat(joint).concat(joint * squares).sum(1)
    below, above = sums[:, :1] - 1, sums[:, d + 1 : d + 2] - 1
    pull = np.r_[(sums[:, 1 : d + 1] / below).mean(0), 1] - (sums[:, d + 2 :] / above).mean(0)
    return np.log(below / above).mean() + log_h[-1], pull


def ours(estimator, x, y, **options):
    model = estimator(x, y, **options)
    return functools.partial(LOSS, model.params, model)


def wide(n):
    header(f"n = {n:,}", "covariates", "first call, s", "warm, ms", "against the double kernel")
    for d in (16, 64):
        (x, y), h = wavy(n, d), 0.8
        arguments = np.full(d + 1, np.log(h), "f4"), np.c_[x, y].astype("f4")
        double = functools.partial(ours, cde.double_kernel, x, y, bandwidths={"x": h, "y": h})
        runs = {
            "`double_kernel`": double(),
            "plain JAX, with a product": functools.partial(
                plain_product, *jax.device_put(arguments)
            ),
        }
        if GPU:
            runs |= {
                "Mosaic": double(engine="mosaic"),
                "KeOps": functools.partial(keops, *arguments),
            }
        report(runs, d)


def report(runs, d):
    first, warm = race(*runs.values(), rounds=3)
    for name, cold, time in zip(runs, first, warm):
        row(name, d, cold, time * 1e3, f"{time / warm[0]:.2f}x")


def narrow(n):
    # First, because a child process starts from its parent's peak.
    header("n = 100,000", "peak memory of the whole process, MiB")
    for name in () if GPU else ("double_kernel", "quantile_copula"):
        row(
            f"`{name}`",
            subprocess.check_output([sys.executable, __file__, name], text=True).strip(),
        )
    header(f"n = {n:,}", "covariates", "first call, s", "warm, ms", "against the double kernel")
    for d in (1, 4):
        x, y = wavy(n, d)
        h = {"x": 0.1, "y": 0.1} if d == 1 else {"x": 0.3, "y": 0.3}
        arguments = np.full(d + 1, np.log(h["x"]), "f4"), np.c_[x, y].astype("f4")
        exact = {"engine": "mosaic" if GPU else "xla"}
        double = functools.partial(ours, cde.double_kernel, **exact)
        levels = np.digitize(x, [-1, 0, 1])
        runs = {
            "`double_kernel`": double(x, y, bandwidths=h),
            "plain JAX": functools.partial(plain_jax, *jax.device_put(arguments)),
            "`quantile_copula`": ours(cde.quantile_copula, x, y, **exact),
            "with weights": double(x, y, bandwidths=h, weights=1 + abs(x[:, 0])),
            "unordered covariates": double(levels, y, kinds="unordered"),
            "ordered covariates": double(levels, y, kinds="ordered"),
        }
        if GPU:
            runs["XLA path"] = double(x, y, bandwidths=h, engine="xla")
            runs["KeOps"] = functools.partial(keops, *arguments)
        report(runs, d)


if __name__ == "__main__":
    argument = sys.argv[1] if sys.argv[1:] else "131072" if GPU else "20000"
    if argument.isdigit():
        for study in (wide,) if "wide" in sys.argv else (narrow, wide):
            study(int(argument))
    else:
        jax.block_until_ready(ours(getattr(cde, argument), *wavy(100_000), engine="xla")())
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
