"""Effects on a population, and results as tables."""

import pickle

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxcde as cde
from jaxcde.inference import counterfactual

KEY, LEVELS = jax.random.key(0), np.array([0.25, 0.5, 0.75])


def confounded(n, seed=0):
    """With the degree set to a, y is normal with mean a and variance 2."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    a = rng.uniform(size=n) < special.expit(x)
    frame = pd.DataFrame({"degree": np.where(a, "$yes$", "no"), "skill": x})
    return frame, pd.Series(a + x + rng.normal(size=n), name="pay")


def holds(band, truth):
    return bool(np.all((band.lower <= truth) & (truth <= band.upper)))


@pytest.fixture(scope="module")
def model():
    return cde.double_kernel(*confounded(1000))


@pytest.fixture(scope="module")
def alone():
    """With no other covariate, an effect is a statistic of the rows at each level."""
    x, y = confounded(1000)
    return x[["degree"]], y.to_numpy(), (x["degree"] == "no").to_numpy()


def test_confounding_is_removed(model):
    x, y = confounded(1000)
    band = cde.effect(KEY, model, "degree", "$yes$", against="no")
    assert band.estimate.shape == () and holds(band, 1)
    assert not holds(band, -y.groupby(x["degree"]).mean().diff().iloc[1])
    bound = 1.96 * ((2 + 2 * np.exp(0.5)) / 1000) ** 0.5  # Hahn's, for a logistic propensity.
    assert 0.8 < (band.upper - band.lower) / 2 / bound < 1.3


@pytest.mark.parametrize("of", ["cdf", "quantile", "pdf"])
@pytest.mark.study
def test_distributions_hold_the_truth(model, of):
    truth = getattr(stats.norm([[0], [1]], 2**0.5), of.replace("quantile", "ppf"))(LEVELS)
    models = (cde.double_kernel(*confounded(1000, seed)) for seed in range(10))
    bands = (cde.effect(KEY, each, "degree", ["no", "$yes$"], LEVELS, of) for each in models)
    assert sum(holds(band, truth) for band in bands) >= 8  # A 95% band fails this once in 90.
    band = cde.effect(KEY, model, "degree", ["no", "$yes$"], LEVELS, of, "no")
    assert holds(band, truth - truth[0]) and not np.any(np.array(band)[:, 0])
    assert (band.upper - band.lower).max() < (0.7 if of == "quantile" else 0.3)


def test_alone_it_is_welchs_interval(alone):
    x, y, no = alone
    band = cde.effect(KEY, cde.double_kernel(x, y), 0, "$yes$", against="no", uniform=False)
    welch = stats.ttest_ind(y[~no], y[no], equal_var=False).confidence_interval()
    assert_allclose(band[1:], welch, atol=3e-3)


def test_weights_and_groups(alone):
    x, y, no = alone
    weights = np.exp(y / 4) * (np.arange(1000) > 9)
    band = cde.effect(KEY, cde.double_kernel(x, y, weights=weights), 0, "no")
    assert_allclose(band.estimate, np.average(y[no], weights=weights[no]), atol=3e-3)
    rows = np.arange(1000) // 4
    shaken = y[rows] + np.random.default_rng(0).normal(0, 0.01, 1000)
    bands = (
        cde.effect(KEY, cde.double_kernel(x.iloc[rows], shaken, groups=groups), 0, "no")
        for groups in (rows, None)
    )
    grouped, apart = (band.upper - band.lower for band in bands)
    assert 1.8 < grouped / apart < 2.3


@pytest.mark.study
def test_quantiles_of_counts_are_counts(alone):
    x, _, no = alone
    y = np.random.default_rng(0).poisson(np.where(no, 1, 4))
    model = cde.double_kernel(x, y, y_kind="count")
    band = cde.effect(KEY, model, 0, ["no", "$yes$"], LEVELS, "quantile")
    assert_allclose(band, np.round(band), atol=1e-3)
    assert holds(band, stats.poisson([[1], [4]]).ppf(LEVELS))
    band = cde.effect(KEY, model, 0, "no", [0, 1], "pdf")
    assert_allclose(band.estimate, [np.mean(y[no] == k) for k in (0, 1)], atol=3e-3)


@pytest.mark.study
def test_parts_agree_with_the_whole(model, monkeypatch):
    whole = cde.effect(KEY, model, "degree", "$yes$", against="no")
    monkeypatch.setattr(counterfactual, "PART", 500)
    assert_allclose(cde.effect(KEY, model, "degree", "$yes$", against="no"), whole, atol=0.08)


@pytest.mark.study
def test_no_overlap_is_reported():
    x, y = confounded(1000)
    x.loc[x["skill"] > 0.7, "degree"] = "$yes$"
    with pytest.warns(UserWarning, match=r"do not overlap.*degree = no \(\d+%\)\."):
        band = cde.effect(KEY, cde.double_kernel(x, y), "degree", ["no", "$yes$"])
    assert np.isinf(band.upper).tolist() == [True, False]


@pytest.mark.study
@pytest.mark.optimised
def test_a_dose_with_missing_covariates():
    rng = np.random.default_rng(0)
    x, noise, error, idle = rng.normal(size=(4, 2000))
    dose, values = x / 2 + noise, np.array([-1, 0, 1])
    frame = {"idle": np.where(idle > 1, np.nan, idle), "dose": 100 + dose, "x": x}
    model = cde.fit(frame, np.sin(2 * dose) + x + error / 2)
    band = cde.effect(KEY, model, "dose", 100 + values)
    assert holds(band, np.sin(2 * values)) and (band.upper - band.lower).max() < 0.35
    with pytest.warns(UserWarning, match="dose = 110"):
        assert np.isinf(cde.effect(KEY, model, "dose", 110).lower)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("age", "no"), "not among the columns"),
        ((["degree", "skill"], "no"), "names several"),
        (("degree", "maybe"), "unknown level"),
        (("skill", [0, np.nan]), "none missing"),
        (("skill", []), "values must be"),
        (("skill", 0, None, "mean", [0, 1]), "against must be one value"),
        (("skill", 0, 1), "takes no y"),
        (("skill", 0, None, "cdf"), "y is missing"),
        (("skill", 0, 50, "quantile"), "between 0 and 1"),
        (("skill", 0, None, "slope"), "unknown"),
    ],
)
def test_bad_input(model, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        cde.effect(KEY, model, *arguments)


def test_it_is_not_traced(model):
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(lambda key: cde.effect(key, model, "skill", 0))(KEY)


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_frames(model, backend):
    band = cde.effect(KEY, model, "degree", ["no", "$yes$"], LEVELS, "quantile")
    frame = pickle.loads(pickle.dumps(band)).to_frame(backend)
    assert list(frame.columns) == ["degree", "level", "estimate", "lower", "upper"]
    assert list(frame["degree"]) == ["no"] * 3 + ["$yes$"] * 3
    assert_allclose([frame["level"], frame["upper"]], [np.tile(LEVELS, 2), band.upper.ravel()])
    assert list(jax.jit(lambda b: b)(band).to_frame(backend)["axis_1"]) == [0, 1, 2] * 2

    frame = cde.certainty_band(KEY, model, {"skill": [0, 1], "degree": "no"}, 2).to_frame(backend)
    assert list(frame.columns)[:3] == ["degree", "skill", "pay"] and list(frame["pay"]) == [2, 2]
    table = cde.diagnostics.Comparison(["a"], *np.ones((4, 1))).to_frame(backend)
    assert list(table["model"]) == ["a"] and list(table["gap_error"]) == [1]
    report = cde.Report(1.0, 2, True, False, np.array([3, 1, np.nan]))
    assert list(report.to_frame(backend)["loss"]) == [3, 1]


def test_the_picture(model):
    band = cde.effect(KEY, model, "degree", "$yes$", LEVELS, "quantile", "no")
    ax = cde.plot.effect(band)
    assert_allclose(ax.lines[0].get_xydata(), np.c_[LEVELS, band.estimate])
    assert ax.get_ylabel() == "quantile of pay, less that at degree = no"
    ticks = cde.plot.effect(cde.effect(KEY, model, "degree", ["no", "$yes$"])).get_xticklabels()
    assert ticks[1].get_text() == "$yes$" and not ticks[1].get_parse_math()
    plt.close("all")
