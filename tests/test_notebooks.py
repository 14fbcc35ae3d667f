"""The notebooks, the demo and the examples in the docs run."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import nbformat
import pytest
from nbclient import NotebookClient

from jaxcde import Model

ROOT = Path(__file__).parents[1]
NOTEBOOKS = ROOT / "notebooks"
PAGES = [
    p for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in p.read_text()
]


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.study
def test_notebook(path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.optimised
@pytest.mark.study
def test_demo(tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    monkeypatch.setattr(sys, "argv", ["demo.py", str(tmp_path / "demo.png")])
    runpy.run_path(str(NOTEBOOKS / "demo.py"))
    rows = [[float(v) for v in line.split()] for line in capsys.readouterr().out.splitlines()[1:6]]
    assert all(low < median < high for _, low, median, high in rows)
    assert (tmp_path / "demo.png").stat().st_size > 10_000


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
@pytest.mark.lenient("bandwidths")  # It calls optax.adam.
@pytest.mark.optimised("README")
@pytest.mark.study("adapters", "default", "effects", "vectors", "estimators")
def test_the_examples_in_the_docs(path, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL):
        exec(example, names)
    assert isinstance(names["model"], Model)


def test_the_reference_is_current():
    """If it is not, run docs/reference.py."""
    script = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    assert script["reference"]() == script["PATH"].read_text(encoding="utf-8")
