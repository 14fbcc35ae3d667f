"""From format 1, which held the fields of classes, to format 2, which holds a call.

The conventions of format 1 are written out here, so that the package's own may change.
"""

import re
from typing import Any

import numpy as np

from jaxcde import kernels
from jaxcde.data.columns import periodic

LEARNED = ("AdaptiveKernel", "FullBandwidth", "TrendKernel")
REFUSED = {
    "KernelDensity": ("y_kernel", "clip", "fallback"),
    "KernelRegression": ("y_kernel",),
    **dict.fromkeys(LEARNED, ("kernel", "y_kernel", "clip", "fallback")),
}


def from_version_1(model: dict[str, Any]) -> dict[str, Any]:
    sample, groups = model["sample"], model["sample"]["groups"]
    data = {
        "x": _table(sample["x"]),
        "y": _table(sample["y"]),
        "support": sample["y"]["support"] if any(sample["y"]["bounded"]) else None,
        "weights": sample["weights"],
        "groups": groups["values"] if groups and not groups["radius"] else None,
        "lags": groups["radius"] if groups and groups["radius"] else None,
    }
    return {"data": data, "call": _call(model, model["params"], sample)}


def _in_units(block: dict[str, Any], values: np.ndarray) -> np.ndarray:
    return block["origin"] + block["shift"] + block["scale"] * values


def _table(block: dict[str, Any]) -> dict[str, Any]:
    columns = [
        {
            "name": c["name"],
            "levels": c["levels"],
            "kind": c["kind"] if isinstance(c["kind"], str) else periodic(c["kind"]["period"]),
        }
        for c in block["columns"]
    ]
    return {
        "rows": np.clip(_in_units(block, block["values"]), *block["support"]),
        "columns": columns,
    }


def _kernel(kernel: Any) -> Any:
    return (
        kernels.higher_order(kernel["parent"], kernel["order"])
        if isinstance(kernel, dict)
        else kernel
    )


def _call(model: dict[str, Any], params: dict[str, Any], sample: dict[str, Any]) -> dict[str, Any]:
    kind = model["class"]
    if kind == "Stack":
        members = [_call(*both, sample) for both in zip(model["bare"], params["members"])]
        return {
            "constructor": "stack",
            "members": members,
            "shares": np.exp(params["shares"] - params["shares"].max()),
        }
    options = {key: _kernel(value) for key, value in model["settings"].items() if key != "class"}
    options |= {
        key: model[key]
        for key in ("clip", "degree", "link", "margin_kernel", "boundary")
        if key in model
    }
    basis: dict[str, Any] = {
        side: {
            "centre": _in_units(b, 0 * b["scale"]),
            "scale": b["scale"],
            "fences": _in_units(b, b["fences"]),
        }
        for side, b in ((side, sample[side]) for side in "xy")
    }
    basis |= {
        key: np.array([model[key]["places"], model[key]["lengths"]])
        for key in ("x_knots", "y_knots")
        if key in model
    }
    if "centres" in model:
        basis["centres"] = sample["x"]["values"][model["centres"][: sample["live"].sum()]]
    bandwidths = {}
    for key, values in (params | model["held"]).items():
        side = "x" if key in ("x", "x_margin") and kind != "KernelDensity" else "y"
        kernel = (
            options[{"x": "kernel", "y": "y_kernel"}.get(key, "margin_kernel")]
            if key != "shape"
            else None
        )
        ranked = (
            ("continuous", "ordered")[: 1 + (key == "y")]
            if kind == "QuantileCopula" and key in "xy"
            else ()
        )
        columns = zip(sample[side]["columns"], sample[side]["scale"], values)
        bandwidths[key] = (
            values
            if key == "shape"
            else np.array([_bandwidth(kernel, ranked, *c) for c in columns])
        )
    options = {key: value for key, value in options.items() if key not in REFUSED.get(kind, ())}
    options |= {"boundary": "reflection"} if kind == "KernelDensity" else {}
    name = re.sub(r"(?<=.)([A-Z])", r"_\1", kind).lower()
    return {"constructor": name, "options": options | {"bandwidths": bandwidths, "basis": basis}}


def _bandwidth(
    kernel: Any, ranked: tuple[str, ...], column: dict[str, Any], scale: float, param: float
) -> float:
    """A parameter was the log of a standardised kernel's standard deviation, or a logit of λ."""
    kind, beta = column["kind"], kernel is kernels.get("beta")
    if kind in ("ordered", "unordered") and kind not in ranked:
        top = 1 if kind == "ordered" else 1 - 1 / max(len(column["levels"]), 2)
        return top / (1 + np.exp(-param))
    if beta and isinstance(kind, str):  # A periodic column took a Gaussian in its place.
        return 4 * np.exp(2 * param)
    return (1 if kind in ranked else scale) * np.exp(param) / (1 if beta else kernel.sd)
