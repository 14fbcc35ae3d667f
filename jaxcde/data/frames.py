"""Results as tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def frame(columns: Mapping[str, Any], backend: str) -> Any:
    import narwhals as nw

    arrays = {name: np.asarray(values) for name, values in columns.items()}
    # Polars would keep an array of objects as objects, and not as the text that they are.
    data = {name: a.tolist() if a.dtype.kind == "O" else a for name, a in arrays.items()}
    return nw.from_dict(data, backend=backend).to_native()  # type: ignore[arg-type]
