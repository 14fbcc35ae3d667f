"""The options that constructors share, and the steps from them to a model."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, TypeVar

import jax
import numpy as np

from jaxcde import kernels
from jaxcde.data.arguments import choose, per_column, require
from jaxcde.data.columns import as_numbers
from jaxcde.data.intake import bare_sample, surveyed
from jaxcde.data.reading import as_array
from jaxcde.data.sample import Sample
from jaxcde.data.side import Side
from jaxcde.engine.arrays import namespace, to_device
from jaxcde.engine.dispatch import ENGINES
from jaxcde.estimators.bandwidth import Bandwidth
from jaxcde.estimators.smoother import Settings, Smoother
from jaxcde.kernels.product import by_column

S = TypeVar("S", bound=Smoother)


class Options(TypedDict, total=False):
    """Keyword options of the constructors.

    Attributes:
        bandwidths: By key, a number or one for each column, in the column's units: the standard
            deviation of a Gaussian kernel, the half-width of a compact one, Chen's b for a beta
            kernel, np's lambda for a category. Keys left out take a rule of thumb.
            "warp" is a centre and a width: y is then smoothed on the scale asinh((y − centre) /
            width). "atoms" holds the bandwidths for the chances of those.
        kernel: A name or a `Kernel`.
        y_kernel: The response's kernel, if it is another.
        weights: Sampling weights. Their scale means nothing, and a zero deletes its row.
        groups: A label for each row. Groups are left out whole, and drawn whole.
        lags: For rows in time order, how many neighbours on each side are left out with a row.
        kinds: "continuous", "ordered", "unordered" or `periodic(period)`: one for all columns of
            x, a list, or a dictionary by name. Frames tell by their dtypes.
        y_kind: The same for y, or "count" for probabilities on 0, 1, 2, ….
        atoms: Values of y that hold a probability of their own.
        censored: For each row: 0 or False if y was seen, 1 or True if the truth is at least y, and
            −1 if it is at most y.
        infer: Whether to read counts, atoms, a bound at zero and a warp from a concrete y, as `fit`
            does. `y_kind`, `atoms`, `support` and `bandwidths` override what it reads.
        levels: For each category of x, its levels in order, or their number. They are read from
            concrete data if left out.
        y_levels: The same for y. If only y is declared a category, `levels` serves too.
        support: (low, high) of y, or of x for a density. Either may be None.
        form: "proper" is non-negative and integrates to 1, "raw" is the published formula, and
            "positive" is its positive part.
        clip: The density of x below which `fallback` applies.
        fallback: "marginal" ignores x there, "zero" gives 0, and "floor" divides by `clip`.
        engine: "auto", "xla" or "mosaic" for exact sums, or "lattice".
        basis: Another model's `basis`: the standardisation, and any knots and centres, that give
            its `bandwidths` their meaning. By default they come from the data.
    """

    bandwidths: Any
    kernel: str | kernels.Kernel
    y_kernel: str | kernels.Kernel | None
    weights: Any
    groups: Any
    lags: int | None
    kinds: Any
    y_kind: Any
    atoms: Any
    censored: Any
    infer: bool
    levels: Any
    y_levels: Any
    support: tuple[Any, Any] | None
    form: str
    clip: Any
    fallback: str
    engine: str
    basis: Any


def read_settings(kind: type[Smoother], options: Any, kernel: str = "gaussian") -> Settings:
    allowed = [name for name in Options.__annotations__ if name not in kind.refused]
    for name, value in options.items():
        if name not in allowed and (value is not None or name not in kind.refused):
            cure = "Pass `fit` another estimator, or one" if name in kind.refused else "Pass one"
            raise ValueError(f"{name} is not an option of this estimator. {cure} of {allowed}.")
    chosen = kernels.get(options.get("kernel") or kernel)
    return Settings(
        kernel=chosen,
        y_kernel=kernels.get(options.get("y_kernel") or chosen, "y_kernel"),
        form=choose("form", options.get("form", "proper"), ("proper", "raw", "positive")),
        fallback=choose(
            "fallback", options.get("fallback") or "marginal", ("marginal", "zero", "floor")
        ),
        engine=choose("engine", options.get("engine", "auto"), ENGINES),
    )


def support_for(kernel: kernels.ColumnKernel | None, support: Any = None) -> Any:
    """A beta kernel on the data's own scale needs two finite bounds."""
    if not isinstance(kernel, kernels.Beta):
        return support
    if support is not None and any(
        end is None or (isinstance(end, float) and np.isinf(end)) for end in support
    ):
        raise ValueError("A beta kernel needs a finite `support`. Pass one, or another kernel.")
    return (0.0, 1.0) if support is None else support


def read_sample(
    x: Any,
    y: Any,
    options: Any,
    direct: Settings | None = None,
    incomplete: bool = False,
    apart: bool = False,
) -> Sample:
    """Read x and y. `direct` has the kernels that will act on them with no transform between."""
    x_support = support_for(direct.kernel if direct else None)
    y_support = support_for(direct.y_kernel if direct else None, options.get("support"))
    kinds, y_kind = options.get("kinds"), options.get("y_kind")
    levels, y_levels = options.get("levels"), options.get("y_levels")
    only_y = y_kind in ("ordered", "unordered") and kinds is None and y_levels is None
    if only_y and not isinstance(levels, Mapping):  # No other column is declared a category.
        levels, y_levels = None, levels
    return read_rows(
        Side(x, "x", kinds, levels, x_support, incomplete=incomplete),
        Side(y, "y", y_kind, y_levels, y_support, varied=True, apart=apart),
        options,
    )


def read_rows(x: Side | None, y: Side, options: Any) -> Sample:
    return surveyed(read_bare(x, y, options))


def read_bare(x: Side | None, y: Side, options: Any) -> Sample:
    basis = options.get("basis") or {}
    infer = bool(options.get("infer")) and options.get("form", "proper") == "proper"
    warped = isinstance(given := options.get("bandwidths"), Mapping) and "warp" in given
    y = y._replace(
        atoms=options.get("atoms"), censored=options.get("censored"), infer=infer, warped=warped
    )
    sides = x and x._replace(basis=basis.get("x")), y._replace(basis=basis.get("y"))
    return bare_sample(*sides, options.get("weights"), options.get("groups"), options.get("lags"))


def assemble(
    kind: type[S],
    sample: Sample,
    settings: Settings,
    options: Any,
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
    keys, given, shape = model.keys(), options.get("bandwidths"), model.shape()
    given, names = {} if given is None else given, [*keys, *["shape"] * bool(shape)]
    if not isinstance(given, Mapping) or not set(given) <= set(names):
        raise ValueError(f"bandwidths must be a dictionary with keys among {names}.")
    params = {key: _params(each, given.get(key), key, checks) for key, each in keys.items()}
    if shape:
        chosen = shape if given.get("shape") is None else given["shape"]
        if jax.tree.map(np.shape, chosen) != jax.tree.map(np.shape, shape):
            raise ValueError(
                'bandwidths["shape"] must come from a model of this kind and these columns.'
            )
        params["shape"] = jax.tree.map(lambda value: 1.0 * value, chosen)
    if settings.engine == "mosaic" and not all(k.mosaic for b in keys.values() for k in b.kernels):
        raise ValueError('engine="mosaic" lacks one of these kernels. Pass engine="auto".')
    if settings.engine == "lattice" and (
        obstacle := getattr(model, "lattice_obstacle", _no_lattice)()
    ):
        raise ValueError(f'engine="lattice" cannot be used: {obstacle}. Pass engine="auto".')
    model = model.replace(
        sample=sample.replace(valid=namespace(checks).stack(checks).all()),
        params={key: value for key, value in params.items() if key not in held},
        held={key: params[key] for key in held},
    )
    return to_device(model)


def _no_lattice() -> str:
    return "it serves double_kernel, quantile_copula and kernel_density only"


def _params(bandwidth: Bandwidth, given: Any, key: str, checks: list[Any]) -> Any:
    argument, width = f"bandwidths[{key!r}]", len(bandwidth.kernels)
    if given is None:
        return bandwidth.start
    if isinstance(given, Mapping):
        usual = bandwidth.in_units(bandwidth.start)
        named = per_column(given, bandwidth.block.columns, argument, False)
        given = [usual[k] if value is None else value for k, value in enumerate(named)]
    values = as_numbers(as_array(given, argument), argument)
    if values.shape not in ((), (width,)):
        raise ValueError(
            f"{argument} has shape {values.shape}. Pass a number, or shape ({width},)."
        )
    xp = namespace(values, bandwidth.units)
    values = values * xp.ones(width)
    good = by_column(bandwidth.kernels, lambda kernel, h: kernel.allows(h), values)
    require(
        (~good).sum(),
        f"{argument} must be positive and finite. For a category it runs from 0 to 1 if ordered, "
        "and to (c − 1)/c for c unordered levels.",
        checks,
    )
    values = xp.where(good, values / bandwidth.units, 0.25)
    return by_column(bandwidth.kernels, lambda kernel, h: kernel.param(h), values)
