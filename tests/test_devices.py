"""Several devices, several processes, the TPU, and a long search's progress."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref

import jaxcde as cde
from jaxcde.selection import search

KEY = jax.random.key(0)
X, Y = ref.data(40)


def run_all(*commands):
    script, env = Path(__file__).with_name("sharded.py"), os.environ | {"JAX_PLATFORMS": "cpu"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    jobs = [subprocess.Popen([sys.executable, script, *c], env=env, **pipes) for c in commands]
    try:
        for job in jobs:
            output = job.communicate(timeout=400)[0]
            assert job.returncode == 0 and "same" in output, output[-4000:]
    finally:
        for job in jobs:
            job.kill()


@pytest.mark.study
def test_eight_devices():
    run_all(["8"])


@pytest.mark.study
def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    run_all(["2", address, "0"], ["2", address, "1"])


def lowers_for_tpu(function, *arguments):
    return (
        "func.func"
        in jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    )


def test_every_query_lowers_for_tpu():
    def ask(x, y):
        model = cde.double_kernel(x, y)
        return (
            [f(model, x, y) for f in (cde.pdf, cde.log_pdf, cde.cdf)],
            [f(model, x, 0.5) for f in (cde.quantile, cde.hdr)],
            [f(model, x) for f in (cde.mean, cde.variance, cde.slope, cde.modes)],
            [f(model, x) for f in (cde.moment_density, cde.effective_size)],
            [f(KEY, model, x, y) for f in (cde.confidence_band, cde.certainty_band)],
            [
                f(x)
                for f in (cde.rules.scott, cde.rules.silverman, cde.rules.improved_sheather_jones)
            ],
            cde.expect(model, x, jnp.cos),
            cde.sample(KEY, model, x),
            cde.bootstrap(KEY, model, lambda m: cde.mean(m, x)),
            cde.independence_test(KEY, model),
            cde.covariate_test(KEY, model, 0),
            cde.group_test(KEY, model, (x > 0).astype(int), levels=2),
            cde.copula_density(cde.quantile_copula(x, y), 0.5, 0.5),
            cde.stack([model, cde.full_bandwidth(x, y)]).shares,
        )

    assert lowers_for_tpu(ask, X, Y)


BUILDERS = {
    name: getattr(cde, name)
    for name in (
        "quantile_copula",
        "local_polynomial",
        "local_parametric",
        "kernel_regression",
        "ensemble",
    )
} | {"lattice": lambda x, y: cde.kernel_density(jnp.c_[x, y], engine="lattice")}


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.study("local_parametric", "ensemble", "local_polynomial")
def test_every_search_lowers_for_tpu(name):
    assert lowers_for_tpu(lambda x, y: cde.select(BUILDERS[name](x, y))[0].params, X, Y)


@pytest.mark.optimised
@pytest.mark.study
def test_a_long_search_shows_progress_and_can_be_interrupted(monkeypatch, capsys):
    model, leg = cde.double_kernel(*ref.data(5200)), search._leg
    before = jax.device_get(model.params)
    whole = jax.jit(lambda: cde.select(model))()
    assert not capsys.readouterr().err

    def interrupted(*arguments):
        if arguments[-1] is not None and arguments[-1].steps:
            raise KeyboardInterrupt
        return leg(*arguments)

    monkeypatch.setattr(search, "PATIENCE", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(search, "_leg", interrupted)
        cde.select(model)
    assert "Tuning" in capsys.readouterr().err
    assert jax.tree.all(jax.tree.map(np.array_equal, model.params, before))
    tuned, report = cde.select(model)
    assert report.converged and np.nanmin(report.history) == report.loss
    assert np.allclose(tuned.params["x"], whole[0].params["x"], atol=0.01)
