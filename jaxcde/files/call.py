"""A model as the call that builds it: its data, a constructor's name and that one's options."""

import dataclasses
from typing import Any

import numpy as np

from jaxcde.data.block import Block
from jaxcde.data.columns import Column
from jaxcde.data.reading import Frame
from jaxcde.data.side import Side, each_column
from jaxcde.engine.arrays import to_host
from jaxcde.estimators.adaptive import adaptive_kernel
from jaxcde.estimators.base import Estimator
from jaxcde.estimators.density import kernel_density
from jaxcde.estimators.double_kernel import double_kernel
from jaxcde.estimators.full_bandwidth import full_bandwidth
from jaxcde.estimators.joint.model import JointMixture, joint_mixture
from jaxcde.estimators.kriging.model import local_kriging
from jaxcde.estimators.local_parametric import local_parametric
from jaxcde.estimators.local_polynomial import local_polynomial
from jaxcde.estimators.quantile_copula import quantile_copula
from jaxcde.estimators.recorded import Recorded
from jaxcde.estimators.regression import kernel_regression
from jaxcde.estimators.stack import Stack, stack
from jaxcde.estimators.trend import trend_kernel
from jaxcde.files.encoding import NeedsCode
from jaxcde.model import Model

CONSTRUCTORS: dict[str, Any] = {
    constructor.__name__: constructor
    for constructor in (
        *(adaptive_kernel, double_kernel, full_bandwidth, kernel_density, kernel_regression),
        *(local_kriging, local_parametric, local_polynomial, quantile_copula, trend_kernel),
    )
}


def describe(model: Model) -> dict[str, Any]:
    model = to_host(model)
    sample, groups = model.sample, model.sample.groups
    if not sample.valid or (sample.row_weights < 0).any():
        raise ValueError(
            "model was built from bad values or negative weights, so no file can hold it."
        )
    data = {
        "x": _table(sample.x),
        "y": _table(sample.y),
        "support": sample.y.support if any(sample.y.bounded) else None,
        "atoms": list(map(_atoms, sample.y.pieces)) or _atoms(sample.y),
        "censored": sample.censored,
        "weights": sample.weights,
        "groups": groups.values if groups and not groups.radius else None,
        "lags": groups.radius if groups and groups.radius else None,
    }
    return {"data": data, "call": _call(model)}


def _atoms(block: Block) -> Any:
    return None if block.atoms is None else block.atoms[0]


def _table(block: Block) -> dict[str, Any]:
    rows = block.rows() if block.absent is None else np.where(block.absent, np.nan, block.rows())
    kinds = [{"kind": "count"} if each.counts else {} for each in block.pieces]
    kinds = kinds or [{"kind": "count"} if block.counts else {}] * block.width
    return {"rows": rows, "columns": [vars(c) | kind for c, kind in zip(block.columns, kinds)]}


def _call(model: Any) -> dict[str, Any]:
    if isinstance(model, Stack):
        logs = model.params["shares"].astype(float)
        return {
            "constructor": "stack",
            "members": list(map(_call, model.members)),
            "shares": np.exp(logs - logs.max()),
        }
    if isinstance(model, JointMixture):
        return {
            "constructor": "joint_mixture",
            "margins": list(map(_call, model.margins)),
            "options": {"bandwidths": model.in_units(), "basis": model.basis},
        }
    if isinstance(model, Recorded):
        call = _call(model.rest)
        call["options"] |= {"bandwidths": model.in_units(), "basis": model.basis}
        return call
    ours = type(model).__module__.startswith("jaxcde.estimators.") and model.name in CONSTRUCTORS
    if not (ours or isinstance(model, Estimator)):
        raise ValueError(f"{type(model).__name__} is no `Estimator`, and a file holds no code.")
    options = {
        field.name: getattr(model.settings, field.name)
        for field in dataclasses.fields(model.settings)
    }
    options |= {"clip": model.clip, "bandwidths": model.in_units(), "basis": model.basis}
    options |= model.arguments
    named = {"constructor": model.name} if ours else {"estimator": type(model).__name__}
    return named | {
        "options": {key: value for key, value in options.items() if key not in model.refused}
    }


def rebuild(description: dict[str, Any], own: list[type[Estimator]]) -> Model:
    shared = dict(description["data"])
    x, y = (_frame(**shared.pop(side)) for side in "xy")

    def build(call: dict[str, Any], y: Frame, shared: dict[str, Any]) -> Any:
        name = call.get("constructor")
        if name == "stack":
            return stack([build(member, y, shared) for member in call["members"]], call["shares"])
        if name == "joint_mixture":
            sides = each_column(Side(y, "y", support=shared["support"], atoms=shared["atoms"]), y)
            margins = [
                build(margin, side.data, shared | {"support": side.support, "atoms": side.atoms})
                for margin, side in zip(call["margins"], sides)
            ]
            return joint_mixture(x, y, margins=margins, **shared, **call["options"])
        constructor: Any = CONSTRUCTORS[name] if name else _own(call["estimator"], own).build
        return constructor(*([x, y] if x.found else [y]), **shared, **call["options"])

    return build(description["call"], y, shared)


def _frame(rows: np.ndarray, columns: list[dict[str, Any]]) -> Frame:
    found = [Column(**column) for column in columns]
    if rows.ndim != 2 or rows.shape[1] != len(found):
        raise ValueError(f"{len(found)} column(s) have rows of shape {rows.shape}")
    values = [
        np.fromiter([*c.levels, None], object)[np.nan_to_num(v, nan=-1).astype(int)]
        if c.levels
        else v
        for c, v in zip(found, rows.T)
    ]
    return Frame(values, found, rows.shape)


def _own(name: str, given: list[type[Estimator]]) -> type[Estimator]:
    for kind in given:
        if isinstance(kind, type) and issubclass(kind, Estimator) and kind.__name__ == name:
            return kind
    raise NeedsCode(
        f"The model is a {name}, an estimator of your own, and a file holds no code. "
        f"Pass its class again: load(path, estimator={name})."
    )
