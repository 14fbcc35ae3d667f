"""From a sample whose y is not plainly smooth to the samples and the parts of its model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxcde.data.arguments import require
from jaxcde.data.block import BELOW, FARTHEST, Block
from jaxcde.data.columns import as_numbers
from jaxcde.data.intake import with_response
from jaxcde.data.reading import as_array
from jaxcde.data.response import best_warp, wide_unit
from jaxcde.data.sample import Sample
from jaxcde.data.side import Side
from jaxcde.engine.arrays import namespace, to_device, to_host, traced
from jaxcde.engine.devices import home
from jaxcde.estimators.options import assemble, read_settings
from jaxcde.estimators.recorded import REST, Recorded, atom_codes, bare, count_range
from jaxcde.kernels import NAMED

Make = Callable[[Sample, Any], Any]  # A model from a sample and options.
TOP_CODED = 0.2  # The largest share of the rows at a top code.
COUNT_WARP = 0.0, 2.0  # The spread of a count grows with its size.


def as_recorded(kind: Any, make: Make, sample: Sample, options: Any) -> Any:
    """`make(sample, options)`, an estimator of that `kind`, with all that its y calls for."""
    given, checks = options.get("bandwidths"), [sample.valid]
    given = given if isinstance(given, Mapping) else {}
    place, host, basis = home(sample), to_host(sample), options.get("basis") or {}
    warp = _read_warp(kind, host, options, given, checks)
    if given:
        own = {k: v for k, v in given.items() if k != "warp" and (k != "atoms" or host.y.smooth)}
        options = options | {"bandwidths": own}
    if sample.y.smooth and warp is None:
        return make(sample, options)
    if options.get("form", "proper") != "proper":
        raise ValueError('Counts, atoms, censoring and a warp need form="proper".')
    capped = kind.takes_spans and _is_top_code(host)
    source = _as_censored(host) if capped else host
    latent = _latent(source, warp, kind.takes_spans, basis.get("rest"), checks)
    parts = {"rest": make(latent, options | {"basis": basis.get("rest")})}
    if sample.sides and not parts["rest"].takes_censoring:
        raise ValueError(
            "censored needs the default estimator, or double_kernel, quantile_copula or "
            "kernel_density with kernels that are never negative, one width and no clipping."
        )
    if sample.y.atoms is not None and not capped:
        own = {"bandwidths": given.get("atoms"), "basis": basis.get("atoms")}
        coded = _coded(host, kind.takes_spans, own["basis"])
        parts["atoms"] = (
            kind.on(coded, own) if kind.takes_spans else _frequencies(parts["rest"], coded, own)
        )
    checks = to_host([*checks, *(part.sample.valid for part in parts.values())])
    samples = {name: part.sample for name, part in parts.items()}
    if warp is not None:
        y = host.y
        warp = namespace(warp, y).append(warp[0] - y.origin - y.shift, warp[1]) / y.scale
    model = Recorded(
        sample.replace(parts=samples, valid=namespace(checks).stack(checks).all()),
        {name: part.params for name, part in parts.items()},
        bare(parts),
        warp,
    )
    return to_device(model, place)


def _is_top_code(sample: Sample) -> bool:
    """Whether the only atom is a small one on the upper bound, as the end of a longer tail is."""
    y = sample.y
    if y.atoms is None or y.atoms.shape[1] > 1 or sample.sides or traced(sample):
        return False
    share = y.at_atoms(y.values)[sample.live].mean()
    return bool(y.atoms[0, 0] == y.support[1, 0].astype(y.atoms.dtype) and share <= TOP_CODED)


def _as_censored(sample: Sample) -> Sample:
    y, support = sample.y, np.stack([sample.y.support[0], [np.inf]])
    censored = y.at_atoms(y.values)[:, 0].astype("int8")
    y = y.replace(atoms=None, support=support, bounded=(BELOW * bool(np.isfinite(support).any()),))
    return sample.replace(y=y, censored=censored, sides=(1,))


def _frequencies(rest: Any, sample: Sample, options: Any) -> Any:
    """Kernel-weighted shares of the codes, which start with hardly any smoothing among them."""
    from jaxcde.estimators import density, double_kernel  # Their constructors come here.

    kind: Any = double_kernel.DoubleKernel if sample.x.width else density.KernelDensity
    start = {kind.response_key: 1 / (2 * sample.size + 1)}
    if rest.name == "double_kernel" and rest.settings.kernel == NAMED["gaussian"]:
        start["x"] = rest.in_units()["x"]
    options = options | {"bandwidths": options["bandwidths"] or start}
    engine = "xla" if rest.settings.engine == "xla" else "auto"
    return assemble(kind, sample, read_settings(kind, {"engine": engine}), options)


def _values(block: Block) -> Any:
    return (block.restore(block.values) if traced(block) else block.rows())[:, 0]


def _others(sample: Sample) -> Any:
    """The rows that lie at no atom."""
    return ~sample.y.at_atoms(sample.y.values).any(1)


def _read_warp(kind: Any, sample: Sample, options: Any, given: Any, checks: list[Any]) -> Any:
    """Its centre and its width, in y's units."""
    block, warp = sample.y, given.get("warp")
    # A given bandwidth of y is in y's own units.
    free = not {"y", "margin", kind.response_key} & set(given) and "shape" not in given
    free &= bool(options.get("infer")) and options.get("form", "proper") == "proper"
    if warp is None and free and block.scalar and not traced(sample):
        rows = sample.live & _others(sample)
        y = _values(block)[rows]
        # About any other centre, a zero would come back as a tiny number.
        unit = None if block.basis["centre"].any() else wide_unit(y)
        if block.counts:
            warp = COUNT_WARP if unit or not kind.takes_spans else ()
        else:
            warp = best_warp(
                y, sample.x.values[rows, : 0 if kind.warps_margin else None], unit, kind.warp_gain
            )
    if warp is None or not np.size(warp):
        return None
    warp = as_numbers(as_array(warp, "warp"), "warp")
    usage = 'bandwidths["warp"] must be a centre and a positive width, for one numeric response.'
    if warp.shape != (2,) or not block.scalar:
        raise ValueError(usage)
    xp = namespace(warp, block)
    require(~(xp.isfinite(warp).all() & (warp[1] > 0)), usage, checks)
    return warp


def _latent(sample: Sample, warp: Any, takes_spans: bool, basis: Any, checks: list[Any]) -> Sample:
    """The smooth y behind what was recorded, in the rows that lie at no atom."""
    block, xp, censored = sample.y, namespace(sample, warp), sample.censored
    y, others = _values(block), _others(sample)
    live = sample.live & others
    least, most = xp.min(y, where=live, initial=np.inf), xp.max(y, where=live, initial=-np.inf)
    message = "Apart from its atoms, y has fewer than 2 values. Pass y_kind='ordered' for it."
    require(~(least < most), message, checks)

    def warped(values: Any) -> Any:
        return values if warp is None else xp.arcsinh((values - warp[0]) / warp[1])

    support, bounded = block.support[:, 0], block.bounded[0]
    if block.counts:
        support = support + np.array([-0.5, 0.5])
        bounded = not (traced(support) or takes_spans) and np.isfinite(support).all()
    elif sample.sides and not takes_spans:  # No kernel may spill over the end of the follow-up.
        support = xp.where(xp.isfinite(block.ends), xp.stack([least, most]), support)
        bounded = traced(support) or np.isfinite(support).any()
    side = Side(
        warped(xp.where(live, y, least)),
        "y",
        support=warped(support) if bounded else None,
        basis=basis and basis["y"],
    )
    latent = with_response(sample, side, None if block.atoms is None else others)
    if warp is not None:
        middle = (latent.y.origin + latent.y.shift)[0]
        latent = latent.replace(curvature=latent.y.scale[0] * xp.tanh(middle))
    if not (block.counts or sample.sides):
        return latent
    spans = y[:, None] + block.counts * np.array([-0.5, 0.5])
    open_ends = 0 if censored is None else censored[:, None] == np.array([-1, 1])
    if block.counts:
        open_ends |= y[:, None] == xp.stack(count_range(block))
    return _spanned(latent, warped(spans), open_ends, block.counts)


def _spanned(sample: Sample, spans: Any, open_ends: Any, rounded: bool) -> Sample:
    """If y is `rounded`, its spans say all about its ties."""
    y, xp = sample.y, namespace(sample, spans)
    spans = xp.clip((spans - y.origin - y.shift) / y.scale, -FARTHEST, FARTHEST)
    spans = xp.where(open_ends, np.array([-FARTHEST, FARTHEST]), spans)
    if rounded:
        gap = 1 / sample.live.sum() + 0 * y.ties.gap
        y = y.replace(ties=type(y.ties)(gap, gap, *(0 * each for each in y.ties[2:])))
    return sample.replace(y=y, spans=spans)


def _coded(sample: Sample, takes_spans: bool, basis: Any) -> Sample:
    """Which atom each row lies at, if any: as a level, or as a cell of a latent variable."""
    hits = sample.y.at_atoms(sample.y.values)
    count, basis = hits.shape[1], basis and basis["y"]
    codes = 1.0 * (REST + (hits * (atom_codes(count) - REST)).sum(1))
    sample = sample.replace(censored=None, sides=())
    if not takes_spans:
        return with_response(sample, Side(codes, "y", "unordered", count + 1, basis=basis))
    spans = codes[:, None] + np.array([-0.5, 0.5])
    open_ends = codes[:, None] == np.array([0, count])
    return _spanned(with_response(sample, Side(codes, "y", basis=basis)), spans, open_ends, True)
