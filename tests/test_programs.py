"""Plain calls share their programs, keep few of them, and owe nothing to the padding."""

import contextlib
import functools
import gc
import weakref

import jax
import numpy as np
import pandas as pd
import pytest
import reference as ref
from numpy.testing import assert_allclose

import jaxcde as cde
from jaxcde.engine import programs
from jaxcde.estimators import adaptive, trend

KEY = jax.random.key(0)


@contextlib.contextmanager
def compilations():
    names = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def session(estimator, n, m, names, levels, weights=None):
    x, y = ref.data(n + m, seed=n)
    frame = pd.DataFrame(dict(zip(names, (x, np.resize(levels, n + m)))))
    model = cde.fit(frame[:n], pd.Series(y[:n], name=names[0] * 2), estimator, weights=weights)
    x, y = frame[n:], y[n:]
    repr(model)
    cde.log_pdf(model, x, y), cde.quantile(model, x, [0.1, 0.5, 0.9]), cde.mean(model, x)
    cde.hdr(model, x, 0.9), cde.sample(KEY, model, x), cde.diagnostics.coverage(model)


@pytest.mark.parametrize("estimator", [cde.double_kernel, None])
@pytest.mark.study
def test_a_nearby_size_with_other_names_and_levels_compiles_nothing(estimator):
    with compilations() as first:
        session(estimator, 100, 9, "ab", ["p", "q", "r"])
    with compilations() as second:
        session(estimator, 117, 14, "cd", ["u", "v", "w"], np.arange(117) % 4)
    assert first and not second


def test_a_query_compiles_once_for_all_estimators():
    x, y = ref.data(120)
    tables = [
        cde.predict(build(x, y), x[:3]) for build in (cde.double_kernel, cde.local_polynomial)
    ]
    tables[0].hdr(0.5)
    with compilations() as names:
        tables[1].hdr(0.5)
    assert not names


def test_programs_beyond_the_budget_are_freed_oldest_first(monkeypatch, recompile):
    recompile()
    monkeypatch.setattr(programs, "LINES_KEPT", 30)
    double, made = programs.program()(lambda x: 2 * x), []
    for size in range(2, 20):
        double(np.ones(1, "f4"))
        assert double(np.ones(size, "f4")).tolist() == [2] * size
        made.append(weakref.ref(next(reversed(programs._kept.values()))[0].__wrapped__))
    gc.collect()
    assert made[0]() is None and made[-1]() is not None and len(programs._kept) < 8
    with compilations() as names:
        double(np.ones(1, "f4"))
    assert not names


def test_padded_sizes_are_few_and_close():
    sizes = np.arange(50, 5001)
    padded = np.array([programs.padded_size(int(n)) for n in sizes])
    assert len(set(padded)) < 44 and (sizes <= padded).all()
    assert (padded < 1.25 * sizes)[sizes > 128].all()
    assert [programs.padded_size(int(n)) for n in padded] == padded.tolist()


@pytest.mark.parametrize("name", ["quantile_copula", "local_polynomial", "trend_kernel"])
@pytest.mark.study("trend_kernel", "local_polynomial")
def test_answers_do_not_depend_on_the_padding(name):
    """Under `jit`, nothing is padded."""
    x, y = ref.data(97)
    model = getattr(cde, name)(x, y.round(1))

    def ask(model):
        return cde.loo_loss(model.params, model), cde.log_pdf(model, x[:3], y[:3])

    jax.tree.map(functools.partial(assert_allclose, rtol=2e-4), ask(model), jax.jit(ask)(model))


@pytest.mark.study
def test_nor_do_random_numbers():
    x, y = ref.data(2100)
    model = cde.double_kernel(x, y)

    def ask(model):
        band = cde.confidence_band(KEY, model, x[:3], y[:5], draws=50, scheme="multinomial")
        return band, cde.sample(KEY, model, x[:5], 2), cde.certainty_band(KEY, model, x[:3], y[:5])

    jax.tree.map(functools.partial(assert_allclose, atol=2e-4), ask(model), jax.jit(ask)(model))


def test_a_model_fits_its_trend_once_and_never_keeps_a_stale_one(monkeypatch):
    (x, y), fits, fit = ref.data(97), [], adaptive._work_out
    monkeypatch.setattr(adaptive, "_work_out", lambda model: fits.append(1) or fit(model))
    model = cde.trend_kernel(x, y)
    before = cde.log_pdf(model, x[:3], y[:3])
    program = jax.jit(lambda at: cde.log_pdf(model, at, y[:3])).lower(x[:3])
    assert len(fits) == 1 and "while" not in program.as_text()
    moved = model.replace(params=jax.tree.map(lambda p: p + 0.3, model.params))
    assert not np.allclose(cde.log_pdf(moved, x[:3], y[:3]), before) and len(fits) == 2


def test_a_large_model_that_keeps_no_scores_leaves_rows_out_alike(monkeypatch, recompile):
    model = cde.trend_kernel(*ref.data(97))
    expected = cde.diagnostics.log_score(model, per_row=True)
    monkeypatch.setattr(trend, "MOST_SCORES", 0)
    recompile()
    assert model.prepared().common.fit.scores is None
    assert_allclose(cde.diagnostics.log_score(model.replace(), per_row=True), expected, 1e-4)


@pytest.mark.parametrize("name", ["local_kriging", "trend_kernel"])
@pytest.mark.study("trend_kernel")
def test_the_default_calls_no_lapack(name):
    """Its threads spin beside other work, and two models in one program could deadlock."""
    model = getattr(cde, name)(*ref.data(40))
    assert "lapack" not in jax.jit(jax.grad(cde.loo_loss)).lower(model.params, model).as_text()
