"""Saving and loading."""

import datetime
import io
import itertools
import json
import os
import pickle
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pinned
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_array_equal

import jaxcde as cde
from jaxcde.engine.pytree import same_structure

SAVED = Path(__file__).with_name("saved")
X, Y = ref.data(30)
FRAME = pd.DataFrame(
    {
        "price $ <b>": X + 1.7e9,
        "städt": np.where(Y > 0, "Zürich", "北京"),
        "size": pd.cut(X, 3),
        "hour": np.arange(30) % 24,
        "day": pd.Categorical([datetime.date(2020, 1, 1 + k % 2) for k in range(30)]),
    }
)
HOURS = {"hour": cde.periodic(24)}
MODELS = {
    "frame": lambda: cde.double_kernel(FRAME, Y, kinds=HOURS, weights=abs(X), support=(-9, None)),
    "copula": lambda: cde.quantile_copula(X, Y, groups=np.arange(30) // 3, clip=0.01),
    "polynomial": lambda: cde.local_polynomial(X, Y, kernel=cde.kernels.higher_order(), lags=1),
    "parametric": lambda: cde.local_parametric(X, Y, degree=2, form="raw"),
    "density": lambda: cde.kernel_density(np.c_[X, Y], kernel="triweight"),
    "regression": lambda: cde.kernel_regression(X, Y, psi=jnp.square, degree=1),
    "ensemble": lambda: cde.ensemble(FRAME, Y, kinds=HOURS, shares=[1, 3]),
    "text": lambda: cde.ensemble(X, FRAME["städt"]),
}


def answer(name, model):
    if name == "density":
        return cde.pdf(model, np.c_[X, Y][:3])
    if name == "regression":
        return cde.mean(model, X[:3])
    x = FRAME.iloc[:3, ::-1] if name in ("frame", "ensemble") else X[:3]
    return cde.pdf(model, x, FRAME["städt"][:3] if name == "text" else Y[:3])


@pytest.fixture
def path(tmp_path):
    cde.save(tmp_path / "model.cde", MODELS["frame"]())
    return tmp_path / "model.cde"


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_whole(name, tmp_path):
    model = MODELS[name]()
    cde.save(tmp_path / "m", model)
    loaded = cde.load(tmp_path / "m")
    assert same_structure(loaded, model) and os.listdir(tmp_path) == ["m"]
    assert_array_equal(loaded.sample.y.values, model.sample.y.values, strict=True)
    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-6), loaded.bandwidths, model.bandwidths)
    assert_allclose(answer(name, loaded), answer(name, model), 1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_files_of_version_1_open(name):
    """Never write these files again: they stand for the ones that users hold."""
    expected = json.loads((SAVED / "answers.json").read_text())[name]
    assert_allclose(answer(name, cde.load(SAVED / f"{name}.v1.cde")), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "version"),
    [*itertools.product(pinned.TUNED, [1, 2]), *itertools.product(pinned.SINCE_VERSION_2, [2])],
)
@pytest.mark.study(
    "local_parametric",
    "grouped_ensemble",
    "stack",
    "reflected_copula",
    "local_polynomial",
    "trend_kernel",
    "adaptive_kernel",
    "ordered_ensemble",
)
def test_tuned_files_give_their_answers(name, version):
    expected = json.loads((SAVED / "tuned.json").read_text())[name]
    model = cde.load(SAVED / f"tuned_{name}.v{version}.cde")
    for question, found in pinned.answers(name, model).items():
        rtol = 1e-3 if question == "mean" else 5e-4  # Version 1 read means from a coarser table.
        assert_allclose(found, expected[question], rtol, 2e-4, err_msg=question)


def test_a_file_opens_in_the_other_precision(path):
    expected = answer("frame", cde.load(path))
    with jax.enable_x64(True):
        found = answer("frame", cde.load(path))
        assert found.dtype == "float64"
        assert_allclose(found, expected, rtol=1e-4)
        cde.save(path, MODELS["frame"]())
    assert_allclose(answer("frame", cde.load(path)), expected, rtol=1e-4)


def test_own_functions_are_asked_for_and_checked(path):
    def kernel(power):
        return cde.kernels.custom(lambda z: jnp.cos(jnp.pi * z / 2) ** power)

    model = cde.local_parametric(X, Y, kernel=kernel(1), link=jax.nn.softplus)
    cde.save(path, model)
    with pytest.raises(ValueError, match=r"kernel=\.\.\."):
        cde.load(path)
    with pytest.raises(ValueError, match=r"link=\.\.\."):
        cde.load(path, kernel=kernel(1))
    with pytest.raises(ValueError, match="differs"):
        cde.load(path, kernel=kernel(2), link=jax.nn.softplus)
    loaded = cde.load(path, kernel=model.settings.kernel, link=jax.nn.softplus)
    assert same_structure(loaded, model)
    assert cde.load(path, kernel=kernel(1), link=jax.nn.softplus).name == "local_parametric"


def test_damaged_foreign_and_newer_files_are_refused(path):
    def archive(**arrays):
        np.savez(buffer := io.BytesIO(), **arrays)
        return buffer.getvalue()

    whole, rows = path.read_bytes(), cde.load(path).sample.y.rows().tobytes()
    for content in (
        *(whole[:size] for size in (0, 3, 100, len(whole) // 2, len(whole) - 1)),
        whole.replace(rows, rows[::-1]),
        pickle.dumps({"model": 1}),
        archive(a=np.arange(3)),
        archive(header=np.array([{}], object)),
        archive(header=b'{"format": "jaxcde model", "version": 1, "model": ["os.system", {}]}'),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a jaxcde model"):
            cde.load(path)
    path.write_bytes(archive(header=b'{"format": "jaxcde model", "version": 3}'))
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        cde.load(path)


def test_a_failed_save_loses_nothing(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path.chmod(0o600)
    cde.save(path, MODELS["density"]())
    before = path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0
    with pytest.raises(ValueError, match="Convert those to text"):
        cde.save(path, cde.double_kernel({frozenset("x"): X}, Y))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"model\.cde"):
        cde.save(path, MODELS["copula"]())
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def rewritten(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in (members | change(members)).items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("old", [False, True])
def test_files_that_contradict_themselves_are_refused_unread(old, path):
    def rows_of_x(members):
        return next(name for name in members if name.startswith(("rows", "values")))

    def one_row(members):
        np.save(buffer := io.BytesIO(), np.load(io.BytesIO(members[rows_of_x(members)]))[:1])
        return {rows_of_x(members): buffer.getvalue()}

    def huge(members):
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**13, 5)}
        np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
        return {rows_of_x(members): buffer.getvalue()}

    source = SAVED / "frame.v1.cde" if old else path
    packed = rewritten(source, lambda _: {}, zipfile.ZIP_DEFLATED)
    for content in [
        rewritten(source, one_row),
        rewritten(source, huge),
        rewritten(source, lambda _: {"unused.npy": bytes(100)}),
        rewritten(source, lambda m: {rows_of_x(m): bytes(2**25)}, zipfile.ZIP_DEFLATED),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            cde.load(path)
    path.write_bytes(packed)
    assert cde.load(path).name == "double_kernel"


def test_a_file_names_the_call_and_none_of_our_classes(path):
    cde.save(path, MODELS["ensemble"]())
    header = np.load(path)["header"].item().decode()
    assert '"constructor": "trend_kernel"' in header
    assert not any(name in header for name in ("Kernel", "Sample", "Block", "Stack", "params"))


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_intervals_of_dates_and_of_durations_come_back(zone, path):
    dates = pd.Series(pd.date_range("2020-01-01", periods=30, freq="11D", tz=zone, unit="ns"))
    frame = pd.DataFrame({"when": pd.cut(dates, 7), "since": pd.cut(dates - dates[0], 7)})
    model = cde.double_kernel(frame, Y)
    cde.save(path, model)
    assert_allclose(cde.pdf(cde.load(path), frame, Y), cde.pdf(model, frame, Y), 1e-5)
