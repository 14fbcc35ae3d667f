"""Tables, labels and dates."""

import datetime

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import reference as ref
from numpy.testing import assert_allclose

import jaxcde as cde

X, Y = ref.data(90)
CODE = np.arange(90) % 3
Y = Y + 3 * (CODE == 1)
NAMES = np.array(["clerk", "manager", "worker"])[CODE]
COLUMNS = {"price $ <b>": X, "job": NAMES.tolist(), "union": X > 0.5}
KINDS = ["continuous", "unordered", "unordered"]
ARRAY = np.c_[X, CODE, X > 0.5]
LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table, dict]


def expected():
    return cde.pdf(cde.double_kernel(ARRAY, Y, kinds=KINDS), ARRAY, Y)


@pytest.mark.parametrize("frame", LIBRARIES)
def test_frames_match_arrays_and_columns_match_by_name(frame):
    kinds = {"union": "unordered"} if frame is dict else None
    model = cde.double_kernel(frame(COLUMNS), frame({"wage": Y}), kinds=kinds)
    for other in LIBRARIES:
        query = other({"wage": Y, **dict(reversed(COLUMNS.items()))})
        assert_allclose(cde.pdf(model, query, query), expected(), rtol=1e-5)
    with pytest.raises(ValueError, match=r"lacks the column\(s\) \['job', 'union'\]"):
        cde.pdf(model, frame({"price $ <b>": X}), Y)


@pytest.mark.parametrize(
    "series", [pd.Series, pl.Series, pa.array, lambda v: pa.chunked_array([v])]
)
def test_series(series):
    model = cde.double_kernel(
        series(X), series(Y), weights=series(X**2), groups=series(NAMES.tolist())
    )
    assert_allclose(
        cde.pdf(model, series(X), series(Y)), cde.pdf(cde.double_kernel(X, Y, weights=X**2), X, Y)
    )


def test_one_row():
    frame = pd.DataFrame(COLUMNS)
    model = cde.double_kernel(frame, Y)
    for row in (frame.iloc[4], frame.iloc[4].to_dict(), frame.iloc[4].tolist()):
        found = cde.pdf(model, row, Y[4])
        assert found.shape == ()
        assert_allclose(found, expected()[4], rtol=1e-5)


@pytest.mark.parametrize("estimator", [cde.double_kernel, cde.quantile_copula])
def test_labels_do_not_matter(estimator):
    renamed = np.array(["z", "a", "m"])[CODE]
    answers = [
        cde.pdf(
            estimator({"a": X, "b": labels}, Y, kinds={"b": "unordered"}), {"a": X, "b": labels}, Y
        )
        for labels in (CODE, 1000 * CODE, CODE / 10, renamed, pd.Categorical(NAMES))
    ]
    assert_allclose(answers, [answers[0]] * 5, rtol=1e-5)


def test_ordered_dtypes_keep_their_order():
    order = ["worker", "clerk", "manager"]
    position = np.array([1, 2, 0])[CODE]
    wanted = cde.pdf(cde.double_kernel(position, Y, kinds="ordered"), position, Y)
    query = pd.Series(pd.Categorical(NAMES, categories=order[::-1]))
    for column in (
        pd.Series(pd.Categorical(NAMES, order, ordered=True)),
        pl.Series(NAMES, dtype=pl.Enum(order)),
        pa.array(pd.Categorical(NAMES, order, ordered=True)),
    ):
        assert_allclose(cde.pdf(cde.double_kernel(column, Y), query, Y), wanted, rtol=1e-5)
    with pytest.raises(ValueError, match="no order of its own"):
        cde.double_kernel(NAMES, Y, kinds="ordered")


def test_unknown_missing_and_unused_levels():
    model = cde.double_kernel(CODE, Y, kinds="unordered", levels=[0, 1, 2, 7])
    assert np.isfinite(cde.pdf(model, [7, np.nan], 0)).tolist() == [True, False]
    assert np.isnan(jax.jit(cde.pdf)(model, np.array([7, 5]), 0)).tolist() == [False, True]
    with pytest.raises(ValueError, match="unknown level 5"):
        cde.pdf(model, 5, 0)
    with pytest.raises(ValueError, match="it is traced"):
        jax.jit(lambda x: cde.double_kernel(x, Y, kinds="unordered"))(CODE)


@pytest.mark.parametrize("frame", LIBRARIES[:3])
@pytest.mark.parametrize("values", [X.tolist(), CODE.tolist(), NAMES.tolist(), (X > 0).tolist()])
def test_nulls(frame, values):
    table = frame({"gaps": [None, None, *values[2:]]})
    with pytest.raises(ValueError, match="column 'gaps' of x holds 2 missing"):
        cde.double_kernel(table, Y)
    model = cde.double_kernel(table, Y, weights=np.arange(90) > 1)
    assert np.isnan(cde.mean(model, table)).tolist() == [True] * 2 + [False] * 88


def test_pandas_extension_dtypes():
    frame = pd.DataFrame(COLUMNS).convert_dtypes()
    assert_allclose(cde.pdf(cde.double_kernel(frame, Y), frame, Y), expected(), rtol=1e-5)
    frame.loc[0] = pd.NA
    assert np.isnan(cde.pdf(cde.double_kernel(frame[1:], Y[1:]), frame, Y)).sum() == 1


def test_dates_are_days():
    days = 19_000 + np.arange(90)
    dates = days.astype("datetime64[D]")
    model = cde.double_kernel(pd.DataFrame({"when": dates}), Y, bandwidths={"x": {"when": 7}})
    wanted = cde.mean(cde.double_kernel(days, Y, bandwidths={"x": 7}), days)
    zoned = pd.Series(dates).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for query in (dates, dates.astype("datetime64[ns]"), dates.tolist(), pl.Series(dates), zoned):
        assert_allclose(cde.mean(model, query), wanted, rtol=1e-5)
    assert_allclose(cde.mean(model, datetime.date(2022, 1, 8)), wanted[0], rtol=1e-5)


def test_a_text_response_answers_in_its_labels():
    model = cde.fit(Y - X, NAMES, cde.double_kernel)
    assert cde.modes(model, 4).locations[0] == "manager"
    assert set(cde.sample(jax.random.key(0), model, 0, 100)) <= set(NAMES)
    assert cde.pdf(model, 4, "manager") > 0.8
    with pytest.raises(ValueError, match="text"):
        cde.mean(model, 0)


def test_rows_in_another_order_are_not_paired_by_guess():
    with pytest.raises(ValueError, match="same index in different orders"):
        cde.double_kernel(pd.Series(X), pd.Series(Y).sort_values())
