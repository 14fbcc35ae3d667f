"""The notebooks of both papers at full size. Prints their tables and saves them with their plots.

python benchmarks/papers.py OUTPUT_FOLDER
"""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

os.environ["JAXCDE_FULL"] = "1"
for name in ("faugeras.ipynb", "deheuvels.ipynb"):
    notebook = nbformat.read(Path(__file__).parents[1] / "notebooks" / name, 4)
    NotebookClient(notebook, timeout=None).execute()
    nbformat.write(notebook, Path(sys.argv[1]) / name)
    for cell in notebook.cells:
        print(*(out.text for out in cell.get("outputs", []) if "text" in out), sep="", end="")
