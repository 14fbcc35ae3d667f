"""Tables as people save them give the clean result, or a message that names the cause."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jaxcde as cde

RNG = np.random.default_rng(0)
Y, PRICES = RNG.normal(size=40), RNG.uniform(1000, 9000, 40).round(2)
DAYS = pd.date_range("2020-01-01", periods=40, freq="9D")
READERS = {"pandas": pd.read_csv, "polars": pl.read_csv}


def covariates(x, **options):
    return cde.double_kernel(x, Y, **options).sample.x


def saved(cells, reader):
    text = pd.DataFrame({"cell": cells}).to_csv(index=False)
    return READERS[reader](io.BytesIO(text.encode()))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([*PRICES[:-1], "#DIV/0!"], "numbers.*'#DIV/0!'"),
        ([f"{p:,.2f}" for p in PRICES], r"numbers.*'\d,\d"),
        ([str(p).replace(".", ",") for p in PRICES], r"numbers.*'\d+,\d"),
        ([f"${p}" for p in PRICES], r"numbers.*'\$"),
        (DAYS.strftime("%d/%m/%Y"), "dates.*'01/01/2020'"),
        (DAYS.strftime("%b %d, %Y"), "dates.*'Jan 01, 2020'"),
        ([*DAYS[:-1].strftime("%F"), "unknown"], "dates.*'unknown'"),
        ([*DAYS[:-1].strftime("%F"), "2020-02-31"], "no real date"),
        (["nurse", "Nurse", "nurse ", "cook"] * 10, r"\['nurse', 'Nurse', 'nurse '\]"),
    ],
)
def test_misread_columns_are_named(cells, cause, reader):
    with pytest.raises(ValueError, match=f"column 'cell' of x .*{cause}"):
        cde.fit(saved(cells, reader), Y)
    assert covariates(saved(cells, reader), kinds="unordered").columns[0].levels


@pytest.mark.parametrize("reader", READERS)
def test_iso_text_is_dates(reader):
    clean, zoned = covariates(DAYS), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")
    for days in (DAYS, zoned):
        assert_allclose(covariates(saved(days, reader)).rows(), clean.rows())
    assert_allclose(clean.points("2020-01-10", "x").values, clean.rows()[1])


@pytest.mark.parametrize(
    "labels",
    [["1", "2", "3", "4+"] * 10, [f"{k:05}" for k in range(40)], [f"id{k}" for k in range(40)]],
)
def test_true_categories_pass(labels):
    assert covariates(labels).columns[0].levels == tuple(sorted(set(labels)))


def test_what_pandas_and_arrow_hold_besides_series():
    codes = pd.Series([10, 200, 3000, 200] * 10, dtype="category")
    arrow = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(list(codes)).dictionary_encode()))
    for held in (codes.array, pd.Index(codes), {"zip": codes.array}, arrow):
        (column,) = covariates(held).columns
        assert (column.kind, column.levels) == ("unordered", (10, 200, 3000))
    assert covariates(pd.cut(PRICES, 3)).columns[0].kind == "ordered"
    assert_allclose(covariates(pd.Series(PRICES).array).rows()[:, 0], PRICES, 1e-6)


def test_a_record_batch_is_read_by_name():
    block = covariates(pa.record_batch({"a": PRICES, "b": Y}))
    assert block.points(pa.record_batch({"b": [1], "a": [2]}), "x").values.tolist() == [[2, 1]]


def test_large_nullable_ids_stay_apart():
    ids = pd.Series([None, *(2**60 + k % 20 for k in range(1, 40))], dtype="Int64")
    model = cde.double_kernel(PRICES, Y, groups=ids, weights=ids.notna())
    assert model.sample.groups.values.max() == 19


def test_a_long_list_of_levels_says_that_it_is_cut():
    with pytest.raises(ValueError, match="and 20 more"):
        covariates([f"id{k}" for k in range(40)]).points("other", "x")
