"""The estimator: an average of mixtures of normals, for y itself and for its margins' scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.reading import read
from jaxcde.data.sample import Sample
from jaxcde.data.side import Side, each_column
from jaxcde.distributions.blend import Blend
from jaxcde.distributions.coupled import Coupled
from jaxcde.distributions.density import Density
from jaxcde.engine.arrays import namespace, to_device, to_host, traced
from jaxcde.engine.devices import home
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.pytree import same_structure
from jaxcde.engine.shapes import Covariates, Data, PerRow, Row, Scalar
from jaxcde.estimators.double_kernel import DoubleKernel
from jaxcde.estimators.joint.experts import BAGS, Experts, Mixture, blind_bags
from jaxcde.estimators.joint.features import features_of
from jaxcde.estimators.joint.members import Shuffled
from jaxcde.estimators.joint.resampling import moved
from jaxcde.estimators.joint.residuals import simulated
from jaxcde.estimators.kriging.model import LocalKriging
from jaxcde.estimators.kriging.terms import Terms, terms_of
from jaxcde.estimators.options import Options, assemble, read_sample, read_settings
from jaxcde.estimators.stack import SHARE_LIMIT
from jaxcde.model import Densities, DensityModel, SearchSpace

MAX_RESPONSES = 32
DESCRIBED = 8  # The most margins that are printed.
TITLES = {
    "coupled": "a model of each column, coupled by",
    "direct": "in x and y,",
    "summarised": "in a network's summaries of x and in y,",
}
PER_COLUMN = ("y_kind", "y_levels", "support", "atoms", "bandwidths", "basis")


class JointMixture(DensityModel):
    """By member, `params` has the log share of each of its mixtures."""

    terms: Terms
    experts: dict[str, Experts]
    margins: tuple[DensityModel, ...]  # If it has the coupled member.
    scored: Any = None  # And the rows that that member has seen, with their normal scores.

    tuned = True

    @property
    def cost(self) -> int:
        mixtures = [mixture for each in self.experts.values() for mixture in each.mixtures]
        own = sum(mixture.log_weights.size for mixture in mixtures) * self.sample.y.width
        return max([own, *(margin.cost for margin in self.margins)])

    def _log_shares(self) -> dict[str, Any]:
        xp = namespace(self.params)
        logs = xp.concatenate(list(self.params.values()))
        total = logs.max() + xp.log(xp.exp(logs - logs.max()).sum())
        return {name: own - total for name, own in self.params.items()}

    def in_units(self) -> dict[str, Any]:
        logs = self.replace(params=to_host(self.params))._log_shares()
        return {name: namespace(own).exp(own) for name, own in logs.items()}

    @property
    def bandwidths(self) -> dict[str, Any]:
        return to_device(self.in_units(), home(self))

    @property
    def basis(self) -> dict[str, Any]:
        x, y = to_host((self.sample.x, self.sample.y))
        experts = {
            name: (layers, [tuple(mixture) for mixture in mixtures])
            for name, (layers, mixtures) in self.experts.items()
        }
        own = {"terms": tuple(self.terms), "experts": experts, "scored": self.scored}
        return {"x": x.basis, "y": [column.basis for column in y.each_column()]} | to_host(own)

    def details(self) -> list[str]:
        lines, names = [], self.sample.y.names("y")
        for name, shares in self.in_units().items():
            sizes = [len(mixture.log_weights.T) for mixture in self.experts[name].mixtures]
            kind = f"mixtures of up to {max(sizes)} normals" if max(sizes) > 1 else "one normal"
            lines.append(f"{shares.sum():4.0%} {TITLES[name]} {kind}")
        margins = zip(names, self.margins[:DESCRIBED])
        return lines + [f"{name}: {line}" for name, margin in margins for line in margin.details()]

    def place(self, x: Covariates, row: Row | None = None) -> tuple[Array, Array | None]:
        """What `density` needs of an x, besides the margins' tables."""
        bags = None if row is None else blind_bags(self.sample.folds(BAGS)[row])
        return features_of(self.terms, self.sample.x.columns, x), bags

    def density(self, features: Array, bags: Array | None, tables: Sequence[Any]) -> Density:
        y, logs = self.sample.y, self._log_shares()
        members: list[Density] = []
        for name in sorted(self.experts):
            box = y.bounds if name != "coupled" and any(y.bounded) else None
            mixture = self.experts[name].at(features, logs[name], bags, box)
            members.append(
                mixture if name != "coupled" else Coupled(tables, y.each_column(), mixture)
            )
        shares = jnp.stack([jnp.exp(logs[name]).sum() for name in sorted(logs)])
        return Blend(members, shares) if len(members) > 1 else members[0]

    def densities(self, robust: bool = False) -> Densities:
        makers = [margin.densities(robust) for margin in self.margins]
        return lambda x, row=None, tied=False: self.density(
            *self.place(x, row), [at(x, row, tied).table(0) for at in makers]
        )

    @property
    def rowless(self) -> Self:
        """Enough for `density`."""
        sample = to_device(to_host(self.sample).taken(np.arange(2)))
        return self.replace(sample=sample, margins=(), scored=None)

    def nearby(self, x: Covariates) -> tuple[Scalar, Scalar]:
        """By the rule of thumb, since it has no kernel in x."""
        return assemble(DoubleKernel, self.sample, read_settings(DoubleKernel, {}), {}).nearby(x)

    def penalty(self) -> Scalar:
        return jnp.zeros(())

    def search_space(self) -> SearchSpace:
        low, high, collapsed, reference = (
            dict.fromkeys(self.params, value) for value in (-SHARE_LIMIT, SHARE_LIMIT, -np.inf, 0.0)
        )
        return SearchSpace(low, high, collapsed, reference, [], self, self, batched=True)

    def reweighted(self, weights: PerRow) -> Self:
        sample, experts = self.sample, {}
        for name, own in self.experts.items():
            chosen, y = self.scored if name == "coupled" else (slice(None), sample.y.values)
            features, _ = self.place(sample.x.with_gaps(chosen))
            experts[name] = moved(own, features, y, sample.row_weights[chosen], weights[chosen])
        margins = tuple(margin.reweighted(weights) for margin in self.margins)
        return super().reweighted(weights).replace(experts=experts, margins=margins)


@usual_modes()
def joint_mixture(
    x: Data,
    y: Data,
    *,
    margins: Callable[..., DensityModel] | Sequence[DensityModel] | None = None,
    **options: Unpack[Options],
) -> JointMixture:
    """Mixtures of normals for a vector y, with weights and means that follow x. It comes tuned.

    It is the default of `fit` for a vector. Without `margins` it takes continuous columns only.
    `margins` has a model of each column, or is a function such as `fit` that makes one; a function
    is not called if the mixtures leave nothing to explain. Further mixtures then couple those
    models, and held-out rows set the shares of all. `support`, `y_kind`, `y_levels` and `atoms`
    apply by column. `bandwidths` has the shares, and needs the `basis` that holds the mixtures.
    """
    sample, sides = _read(x, y, options)
    basis, given = options.get("basis") or {}, options.get("bandwidths")
    if "experts" in basis or given is not None:
        given_margins = _checked(margins, sample) if isinstance(margins, Sequence) else ()
        return _rebuilt(sample, basis, given, given_margins)
    if traced(sample, margins if isinstance(margins, Sequence) else ()):
        raise ValueError(
            "joint_mixture tunes itself, so like fit it cannot be traced. Under jit or vmap, give "
            "it a fitted model's `bandwidths` and `basis`, or use double_kernel and select."
        )
    terms, smooth = terms_of(sample), all(c.scalar and c.smooth for c in sample.y.pieces)
    if not margins and not smooth:
        raise ValueError(
            "y has a column with categories, counts, atoms or a period, so joint_mixture needs "
            "`margins`. Call fit(x, y), which makes them."
        )
    rows = Shuffled(sample, terms)
    members = rows.uncoupled() if smooth and simulated(sample) else {}
    if callable(margins) and members and rows.explained(list(members.values())):
        margins = None
    if callable(margins):
        shared = {key: value for key, value in options.items() if key not in PER_COLUMN}
        margins = [margins(x, side.data, **shared, **_options(side)) for side in sides]
    if margins:
        members["coupled"] = rows.coupled(margins := _checked(margins, sample))
    if smooth and "direct" not in members:
        members |= rows.uncoupled(members.get("coupled"))

    params, experts = {}, {}
    for (name, member), shares in zip(members.items(), rows.shares(list(members.values()))):
        if len(kept := np.flatnonzero(shares)):
            params[name], experts[name] = np.log(shares[kept]), member.experts(kept)
    coupled: Any = (margins, members["coupled"].rows) if "coupled" in experts else ((),)
    return to_device(JointMixture(sample, params, terms, experts, *coupled), home(x, y))


def _read(x: Data, y: Data, options: Any) -> tuple[Sample, list[Side]]:
    LocalKriging.check_options(options)
    frame = read(y, "y")
    if not 1 < len(frame.values) <= MAX_RESPONSES:
        raise ValueError(
            f"y has shape {frame.shape}, and joint_mixture, the default for a vector, takes from 2 "
            f"to {MAX_RESPONSES} columns. Rows are observations."
        )
    sample = read_sample(x, y, options, incomplete=True, apart=True)
    if not all(column.continuous for column in sample.y.columns):  # As those columns' models need.
        sample = read_sample(x, y, options, apart=True)
    given = {key: options.get(key) for key in ("support", "atoms")}
    side = Side(y, "y", options.get("y_kind"), None, **given)
    sides = zip(each_column(side, frame), sample.y.columns)
    return to_host(sample), [side._replace(levels=c.levels or None) for side, c in sides]


def _options(side: Side) -> dict[str, Any]:
    return dict(zip(PER_COLUMN, (side.kinds, side.levels, side.support, side.atoms)))


def _checked(margins: Any, sample: Sample) -> tuple[DensityModel, ...]:
    def suits(margin: Any, k: int) -> bool:
        if not (isinstance(margin, DensityModel) and margin.proper):
            return False
        own, piece = margin.sample, sample.y.pieces[k].unlabelled()
        parts = (own.x.values, own.y.values, own.live, own.y.bare().unlabelled())
        whole = (sample.x.values, sample.y.values[:, k, None], sample.live, piece)
        pairs = zip(*map(jax.tree.leaves, to_host((parts, whole))))
        return same_structure(parts, whole) and all(
            a.shape == b.shape and (traced(a, b) or np.allclose(a, b, atol=1e-5)) for a, b in pairs
        )

    margins = tuple(margins)
    if len(margins) not in (0, sample.y.width) or not all(map(suits, margins, range(len(margins)))):
        raise ValueError(
            "margins must be a proper density for each column of y, with the same rows, weights, "
            "kinds, support and atoms. Models from `fit` infer some of those: pass infer=True."
        )
    return margins


def _rebuilt(sample: Sample, basis: Any, shares: Any, margins: Any) -> JointMixture:
    experts = {
        name: Experts(tuple(layers), tuple(Mixture(*mixture) for mixture in mixtures))
        for name, (layers, mixtures) in basis.get("experts", {}).items()
    }
    sizes = {name: (len(own.mixtures),) for name, own in experts.items()}
    if not (
        isinstance(shares, Mapping)
        and sizes
        and sizes == {name: np.shape(own) for name, own in shares.items()}
        and ("coupled" in sizes) == bool(margins)
    ):
        raise ValueError(
            "joint_mixture, the default for a vector y, takes `bandwidths` only with the `basis` "
            "and the `margins` of the same model. For bandwidths of your own, pass `fit` another "
            "estimator, such as ensemble or double_kernel."
        )
    params = {name: namespace(own).log(own) for name, own in shares.items()}
    fields = Terms(*basis["terms"]), experts, margins, basis["scored"]
    return to_device(JointMixture(sample, params, *fields))
