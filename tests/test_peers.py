"""Values that R's np, hdrcde and kdecopula gave."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxcde as cde

PEERS = json.loads((Path(__file__).parent / "peer_values.json").read_text())
DATA, QUERY = PEERS["data"], PEERS["query"]
KINDS = {"continuous": None, "mixed": ["continuous", "unordered", "ordered"]}
PLAIN = functools.partial(cde.loo_loss, robust=False)


@pytest.fixture(params=KINDS)
def case(request):
    peer = PEERS["np"][request.param]
    x, at = (np.column_stack([source[c] for c in peer["columns"]]) for source in (DATA, QUERY))
    return peer, x, at, {"kinds": KINDS[request.param]}


def test_np_at_fixed_bandwidths(case, x64):
    peer, x, at, kinds = case
    model = cde.double_kernel(x, DATA["y"], bandwidths={"x": peer["hx"], "y": peer["hy"]}, **kinds)
    assert_allclose(cde.pdf(model, at, QUERY["y"]), peer["npcdens"], rtol=1e-10)
    assert_allclose(cde.cdf(model, at, QUERY["y"]), peer["npcdist"], atol=2e-8)
    assert_allclose(cde.quantile(model, at, [0.1, 0.5, 0.9]).T, peer["quantiles"], atol=1e-8)
    assert_allclose(-60 * PLAIN(model.params, model), peer["cv.ml_fixed"], rtol=1e-10)
    options = {"bandwidths": {"x": peer["hx"]}, **kinds}
    assert_allclose(cde.pdf(cde.kernel_density(x, form="raw", **options), at), peer["npudens"])
    for degree, name in enumerate(["npreg_lc", "npreg_ll"]):
        model = cde.kernel_regression(x, DATA["y"], degree=degree, **options)
        assert_allclose(cde.mean(model, at), peer[name], rtol=1e-9)


def test_likelihood_search_reaches_np(case):
    peer, x, _, kinds = case
    model = cde.fit(x, DATA["y"], cde.double_kernel, loss=PLAIN, **kinds)
    assert -60 * PLAIN(model.params, model) >= peer["cv.ml_optimum"]["fval"] - 1e-3


@pytest.mark.study
def test_least_squares_reaches_np(case):
    peer, x, _, kinds = case
    best, loss = peer["cv.ls_optimum"], functools.partial(PLAIN, criterion="least_squares")
    model = cde.double_kernel(x, DATA["y"], bandwidths={"x": best["hx"], "y": best["hy"]}, **kinds)
    assert_allclose(-loss(model.params, model), best["fval"], atol=1e-5)
    model = cde.fit(x, DATA["y"], cde.double_kernel, loss=loss, **kinds)
    assert -loss(model.params, model) >= best["fval"] - 1e-4


def test_the_default_loss_agrees_with_np_on_clean_data():
    best = PEERS["np"]["continuous"]["cv.ml_optimum"]
    model = cde.fit(np.c_[DATA["x1"], DATA["x2"]], DATA["y"], cde.double_kernel)
    assert -60 * PLAIN(model.params, model) >= best["fval"] - 0.3
    assert_allclose(model.bandwidths["y"], best["hy"], rtol=0.1)


@pytest.mark.parametrize(
    ("name", "estimator", "degree", "atol"),
    [
        ("deg0_identity_raw", cde.local_polynomial, 0, 2e-4),  # hdrcde cuts the kernel at 4 sd.
        ("deg1_identity_exact", cde.local_polynomial, 1, 1e-8),
        ("deg2_identity_exact", cde.local_polynomial, 2, 1e-7),
        ("deg1_log_exact", cde.local_parametric, 1, 5e-3),
    ],
)
def test_hdrcde(name, estimator, degree, atol, x64):
    peer = PEERS["hdrcde"]
    h = {"x": peer["a"], "y": peer["b"]}
    model = estimator(DATA["x1"], DATA["y"], degree=degree, form="raw", bandwidths=h)
    found = np.asarray(cde.pdf(model, peer["x_margin"], peer["y_margin"], grid=True))
    if degree:  # It rescales each row, and then drops what is negative.
        found = np.maximum(found / found.sum(1, keepdims=True) / 0.25, 0)
    assert_allclose(found, peer[name], atol=atol)


def test_kdecopula(x64):
    peer = PEERS["kdecopula"]
    h = {"x": peer["b"], "y": peer["b"]}
    model = cde.quantile_copula(DATA["x1"], DATA["y"], form="raw", bandwidths=h)
    assert_allclose(
        cde.copula_density(model, *np.transpose(peer["query"])), peer["raw"], rtol=1e-10
    )
