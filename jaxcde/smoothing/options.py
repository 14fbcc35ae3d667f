"""The options that constructors share, and the steps from them to a model."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, TypeVar

import numpy as np

from jaxcde import kernels
from jaxcde.data.columns import as_numbers
from jaxcde.data.intake import Side, build_sample, per_column, require
from jaxcde.data.reading import as_array
from jaxcde.data.sample import Sample
from jaxcde.engine.arrays import namespace, to_device
from jaxcde.engine.dispatch import ENGINES
from jaxcde.kernels.product import by_column
from jaxcde.smoothing.smoother import Axis, Settings, Smoother

S = TypeVar("S", bound=Smoother)


class Options(TypedDict, total=False):
    """Keyword options of the constructors.

    Attributes:
        bandwidths: By key, a number or one for each column, in the column's units: the standard
            deviation of a Gaussian kernel, the half-width of a compact one, Chen's b for a beta
            kernel, np's lambda for a category. Keys left out take a rule of thumb.
        kernel: A name or a `Kernel`.
        y_kernel: The response's kernel, if it is another.
        weights: Sampling weights. Their scale means nothing, and a zero deletes its row.
        groups: A label for each row. Groups are left out whole, and drawn whole.
        lags: For rows in time order, how many neighbours on each side are left out with a row.
        kinds: "continuous", "ordered", "unordered" or `periodic(period)`: one for all columns of
            x, a list, or a dictionary by name. Frames tell by their dtypes.
        y_kind: The same for y.
        levels: For each category of x, its levels in order, or their number. They are read from
            concrete data if left out.
        y_levels: The same for y. If only y is declared a category, `levels` serves too.
        support: (low, high) of y, or of x for a density. Either may be None.
        form: "proper" is non-negative and integrates to 1, "raw" is the published formula, and
            "positive" is its positive part.
        clip: The density of x below which `fallback` applies.
        fallback: "marginal" ignores x there, "zero" gives 0, and "floor" divides by `clip`.
        engine: "auto", "xla" or "mosaic" for exact sums, or "lattice".
    """

    bandwidths: Any
    kernel: str | kernels.Kernel
    y_kernel: str | kernels.Kernel | None
    weights: Any
    groups: Any
    lags: int | None
    kinds: Any
    y_kind: Any
    levels: Any
    y_levels: Any
    support: tuple[Any, Any] | None
    form: str
    clip: Any
    fallback: str
    engine: str


def choose(argument: str, value: Any, choices: Sequence[Any]) -> Any:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{argument}={value!r} is unknown. Pass one of {list(choices)}.")
    return value


def check_names(options: Mapping[str, Any], without: Sequence[str] = ()) -> None:
    allowed = [name for name in Options.__annotations__ if name not in without]
    for name, value in options.items():
        if name not in allowed and (value is not None or name not in without):
            cure = "Pass `fit` another estimator, or one of" if name in without else "Pass one of"
            raise ValueError(f"{name} is not an option of this estimator. {cure} {allowed}.")


def read_settings(options: Options, kernel: str = "gaussian") -> Settings:
    chosen = kernels.get(options.get("kernel", kernel))
    return Settings(
        kernel=chosen,
        y_kernel=kernels.get(options.get("y_kernel") or chosen, "y_kernel"),
        form=choose("form", options.get("form", "proper"), ("proper", "raw", "positive")),
        fallback=choose(
            "fallback", options.get("fallback", "marginal"), ("marginal", "zero", "floor")
        ),
        engine=choose("engine", options.get("engine", "auto"), ENGINES),
    )


def support_for(kernel: kernels.Kernel | None, support: Any = None) -> Any:
    """A beta kernel on the data's own scale needs two finite bounds."""
    if not isinstance(kernel, kernels.Beta):
        return support
    if support is not None and any(
        end is None or (isinstance(end, float) and np.isinf(end)) for end in support
    ):
        raise ValueError("A beta kernel needs a finite `support`. Pass one, or another kernel.")
    return (0.0, 1.0) if support is None else support


def read_sample(x: Any, y: Any, options: Options, direct: Settings | None = None) -> Sample:
    """Read x and y. `direct` has the kernels that will act on them with no transform between."""
    x_support = support_for(direct.kernel if direct else None)
    y_support = support_for(direct.y_kernel if direct else None, options.get("support"))
    kinds, y_kind = options.get("kinds"), options.get("y_kind")
    levels, y_levels = options.get("levels"), options.get("y_levels")
    only_y = y_kind in ("ordered", "unordered") and kinds is None and y_levels is None
    if only_y and not isinstance(levels, Mapping):  # No other column is declared a category.
        levels, y_levels = None, levels
    return build_sample(
        Side(x, "x", kinds, levels, x_support),
        Side(y, "y", y_kind, y_levels, y_support, varied=True),
        options.get("weights"),
        options.get("groups"),
        options.get("lags"),
    )


def assemble(
    kind: type[S],
    sample: Sample,
    settings: Settings,
    options: Options,
    held: Sequence[str] = (),
    **fields: Any,
) -> S:
    """The model at the given bandwidths, and at the rule of thumb for the others."""
    checks = [sample.valid]
    clip = options.get("clip")
    if clip is not None:
        clip = as_numbers(as_array(clip, "clip"), "clip")
        require(clip.ndim or ~(clip >= 0), "clip must be one number, 0 or more.", checks)
    model = kind(sample, {}, {}, clip, settings, **fields)
    axes, given = model.axes(), options.get("bandwidths")
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not set(given) <= set(axes):
        raise ValueError(f"bandwidths must be a dictionary with keys among {list(axes)}.")
    params = {key: _params(axis, given.get(key), key, checks) for key, axis in axes.items()}
    if settings.engine == "mosaic" and not all(k.mosaic for a in axes.values() for k in a.kernels):
        raise ValueError('engine="mosaic" lacks one of these kernels. Pass engine="auto".')
    if settings.engine == "lattice" and (obstacle := model.lattice_obstacle()):
        raise ValueError(f'engine="lattice" cannot be used: {obstacle}. Pass engine="auto".')
    model = model.replace(
        sample=sample.replace(valid=namespace(checks).stack(checks).all()),
        params={key: value for key, value in params.items() if key not in held},
        held={key: params[key] for key in held},
    )
    return to_device(model)


def _params(axis: Axis, given: Any, key: str, checks: list[Any]) -> Any:
    argument, width = f"bandwidths[{key!r}]", len(axis.kernels)
    params = axis.start
    if given is None:
        return params
    if isinstance(given, Mapping):
        usual = axis.units * by_column(axis.kernels, lambda k, p: k.bandwidth(p), params)
        named = per_column(given, axis.block.columns, argument, False)
        given = [usual[k] if value is None else value for k, value in enumerate(named)]
    values = as_numbers(as_array(given, argument), argument)
    if values.shape not in ((), (width,)):
        raise ValueError(
            f"{argument} has shape {values.shape}. Pass a number, or shape ({width},)."
        )
    xp = namespace(values, axis.units)
    values = values * xp.ones(width)
    good = by_column(axis.kernels, lambda kernel, h: kernel.allows(h), values)
    require(
        (~good).sum(),
        f"{argument} must be positive and finite. For a category it runs from 0 to 1 if ordered, "
        "and to (c − 1)/c for c unordered levels.",
        checks,
    )
    values = xp.where(good, values / axis.units, 0.25)
    return by_column(axis.kernels, lambda kernel, h: kernel.param(h), values)
