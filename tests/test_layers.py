"""Imports point down the table in docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_imports_point_down():
    rows = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs" / "architecture.md").read_text("utf-8"))
    depth = {name: k for k, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}
    for path in (ROOT / "jaxcde").rglob("*.py"):
        own = path.relative_to(ROOT / "jaxcde").parts[0].removesuffix(".py")
        used = re.findall(r"from jaxcde(?:\.| import )(\w+)", path.read_text("utf-8"))
        if own != "__init__":
            assert not [name for name in used if name != own and depth[name] <= depth[own]], path
