"""A model of y as it was recorded, around an estimator that takes y to be smooth.

Atoms are a hurdle: one part gives their chances, and the estimator sees only the other rows. Counts
are its masses between half-integers. It may smooth y on a warped scale.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.block import FARTHEST, Block
from jaxcde.distributions.answers import log_likelihood
from jaxcde.distributions.censoring import Followed
from jaxcde.distributions.counts import Rounded
from jaxcde.distributions.density import Density
from jaxcde.distributions.jumps import Jumps
from jaxcde.distributions.rescaled import Rescaled, Scale
from jaxcde.engine.arrays import namespace, to_device, to_host
from jaxcde.engine.devices import home
from jaxcde.engine.shapes import Covariates, Responses, Row, Rows, Scalar
from jaxcde.engine.term import Term
from jaxcde.estimators.stand_in import stand_in
from jaxcde.model import Densities, DensityModel, Model, SearchSpace, each_row

REST = 1  # Its code. The first atom is 0 and the others follow, so a floor and a cap are in order.


def atom_codes(count: int) -> np.ndarray:
    return np.delete(np.arange(count + 1), REST)


def count_range(block: Block) -> tuple[Any, Any]:
    """The first and the last count that the smooth part may take."""
    xp, (low, high) = namespace(block), block.support[:, 0]
    low, high = xp.ceil(xp.maximum(low, 0)), xp.floor(xp.minimum(high, FARTHEST))
    first, last = (block.at_atoms(xp.asarray(end)[None]).any() for end in (low, high))
    return low + first, high - last


class Recorded(DensityModel):
    """`params` has those of the `rest`, and of the `atoms` if there are any.

    Any other attribute is that of the rest.
    """

    bare: dict[str, Any]  # The parts, without their samples and parameters.
    warp: Any  # The centre and the width, standardised.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("bare", "sample", "params", "warp", "rest", "parts"):
            raise AttributeError(name)
        return getattr(self.rest, name)

    @property
    def parts(self) -> dict[str, Any]:
        def part(name: str) -> Model:
            own, weights = self.sample.parts[name], self.sample.weights
            if weights is not None:  # A bootstrap draw moves only those of the whole.
                weights, live = to_host((weights, own.live))
                own = own.replace(weights=to_device(weights * live, home(self)))
            own = own.replace(valid=self.sample.valid)
            return self.bare[name].replace(sample=own, params=self.params[name])

        return {name: part(name) for name in self.bare}

    @property
    def rest(self) -> Any:
        return self.parts["rest"]

    @property
    def name(self) -> str:
        return self.bare["rest"].name

    @property
    def learned(self) -> bool:  # type: ignore[override]
        return self.bare["rest"].learned

    @property
    def cost(self) -> int:
        return self.rest.cost

    @property
    def closed_forms(self) -> set[str]:
        y = self.sample.y
        tabulated = y.counts or self.warp is not None or y.ends is not None
        return self.rest.closed_forms - ({"expect"} if tabulated else set())

    def in_units(self) -> dict[str, Any]:
        own = {name: part.in_units() for name, part in self.parts.items()}
        if self.warp is not None:
            y, warp = to_host((self.sample.y, self.warp))
            centre = y.origin.astype(float) + y.shift
            own["warp"] = namespace(y).append(centre, 0) + y.scale * warp.astype(float)
        return own.pop("rest") | own

    @property
    def bandwidths(self) -> dict[str, Any]:
        return to_device(self.in_units(), home(self))

    @property
    def basis(self) -> dict[str, Any]:
        whole = {"x": self.sample.x.basis, "y": self.sample.y.basis}
        return whole | {name: part.basis for name, part in self.parts.items()}

    def details(self) -> list[str]:
        parts = self.parts
        lines = parts.pop("rest").details()
        lines += [f"for the atoms, {part.details()[0]}" for part in parts.values()]
        if self.warp is None:
            return lines
        (name,), (centre, width) = self.sample.y.names("y"), self.in_units()["warp"]
        return [f"smoothed on the scale asinh(({name} − {centre:.3g}) / {width:.3g})", *lines]

    def scale(self) -> Scale:
        """From standardised y to the rest's."""
        outer, inner = self.sample.y, self.sample.parts["rest"].y
        if self.warp is None:
            rate, offset = outer.scale, (outer.origin - inner.origin) + (outer.shift - inner.shift)
        else:
            rate, offset = 1, -inner.origin - inner.shift
        bounds = jnp.array([-FARTHEST, FARTHEST]) if outer.counts else outer.bounds[:, 0]
        if outer.ends is not None and not (outer.counts or self.bare["rest"].takes_spans):
            bounds = jnp.clip(bounds, *outer.ends)
        return Scale(
            self.warp,
            (rate / inner.scale)[0],
            (offset / inner.scale)[0],
            bounds,
            inner.bounds[:, 0],
        )

    def _chances(self, gate: Any) -> Float[Array, " codes"]:
        block, codes = self.sample.parts["atoms"].y, np.arange(self.sample.y.atoms.shape[1] + 1.0)
        if block.columns[0].levels:
            return gate.pdf(jnp.asarray(codes)[:, None])
        edges = (codes[1:] - 0.5 - block.origin - block.shift) / block.scale
        edges = jnp.pad(edges, 1, constant_values=(-FARTHEST, FARTHEST))
        return jax.vmap(gate.between)(jnp.stack([edges[:-1], edges[1:]], 1))

    def whole(self, parts: dict[str, Density]) -> Density:
        """The density at one x, from those of the parts."""
        y, rest, share, jumps = self.sample.y, parts["rest"], jnp.ones(()), []
        rest = Rescaled(rest, self.scale())
        if y.atoms is not None and "atoms" not in parts:  # A top code has all that lies above it.
            rest = Followed(rest, jnp.append(-jnp.inf, y.atoms[1] - y.counts / 2))
            share, jumps = rest.known, [(y.atoms[1], rest.beyond[1:])]
        elif y.atoms is not None:
            chances = self._chances(parts["atoms"])
            share, jumps = chances[REST], [(y.atoms[1], chances[atom_codes(len(chances) - 1)])]
        if y.ends is not None:
            rest = Followed(rest, y.ends) if rest.beyond is None else rest
            beyond = rest.beyond * jnp.isfinite(y.ends)
            jumps.append((jnp.array([-FARTHEST, FARTHEST]), share * beyond))
            share *= jnp.maximum(1 - beyond.sum(), 1e-12)
        if y.counts:
            first, last = count_range(y)
            if y.ends is not None:
                first = jnp.maximum(first, y.ends[0] + 0.5)
                last = jnp.minimum(last, y.ends[1] - 0.5)
            rest = Rounded(rest, first, last)
        if not jumps:
            return rest
        places, chances = (jnp.concatenate(each) for each in zip(*jumps))
        atoms = 0 if y.atoms is None else y.atoms.shape[1]
        return Jumps(rest, share, places, chances, y.scale[0], atoms)

    def densities(self, robust: bool = False) -> Densities:
        makers = {name: part.densities(robust) for name, part in self.parts.items()}
        return lambda x, row=None, tied=False: self.whole(
            {name: at(x, row, tied) for name, at in makers.items()}
        )

    def lattice(self, pairs: float) -> "PartLattices | None":
        lattices = {name: part.lattice(pairs) for name, part in self.parts.items()}
        if None in lattices.values() or (self.sample.y.counts and not self.sample.x.width):
            return None
        return PartLattices(self, lattices, not self.sample.y.counts)

    def prepared(self) -> Self:
        parts = {name: part.prepared() for name, part in self.parts.items()}
        return self.replace(bare=bare(parts))

    def left_out(self, rows: Rows | None, robust: bool) -> Float[Array, " batch"]:
        sample, parts, chosen = self.sample, self.parts, slice(None) if rows is None else rows
        spans = sample.parts["rest"].spans
        if spans is not None and not parts["rest"].takes_spans:
            return each_row(self, lambda model: model._scorer(robust), rows)
        scores = {name: part.left_out(rows, robust) for name, part in parts.items()}
        steps = self.scale().log_slope(sample.y.values[chosen, 0])
        if spans is not None:  # Those have a probability, which has no units.
            steps = jnp.where(jnp.diff(spans[chosen])[:, 0] > 0, sample.y.log_scale, steps)
        if "atoms" not in parts:
            return scores["rest"] + steps
        atom = sample.y.at_atoms(sample.y.values[chosen]).any(1)
        return scores["atoms"] + jnp.where(atom, sample.y.log_scale, scores["rest"] + steps)

    def _scorer(self, robust: bool) -> Callable[[Row], Scalar]:
        at, sample = self.densities(robust), self.sample

        def score(row: Row) -> Scalar:
            density, y = at(sample.x.with_gaps(row), row, robust), sample.y.values[row, None]
            censored = 0 if sample.censored is None else sample.censored[row]
            return log_likelihood(density, sample.y, y, censored)[0] + sample.y.log_scale

        return score

    def penalty(self) -> Scalar:
        return sum((part.penalty() for part in self.parts.values()), jnp.zeros(()))

    def search_space(self) -> SearchSpace:
        each = {name: part.search_space() for name, part in self.parts.items()}
        low, high, collapsed, reference = (
            {name: space[k] for name, space in each.items()} for k in range(4)
        )
        surrogate = self.replace(bare=bare({name: s.surrogate for name, s in each.items()}))
        batched = each["rest"].batched
        return SearchSpace(low, high, collapsed, reference, [], surrogate, surrogate, batched)

    def stand_ins(self) -> dict[str, Model]:
        return {name: stand_in(part) for name, part in self.parts.items()}


def bare(parts: dict[str, Any]) -> dict[str, Any]:
    return {name: part.replace(sample=None, params=None) for name, part in parts.items()}


class PartLattices(NamedTuple):
    model: Recorded
    lattices: dict[str, Any]
    pointwise: bool

    def density(self, x: Float[Array, "k d"], y: Responses, slack: float) -> Term:
        block, scale = self.model.sample.y, self.model.scale()
        rest = self.lattices["rest"].density(x, scale(y), 0.0)
        rest = rest.times(Term(scale.log_slope(y[:, 0])))
        if block.atoms is None:
            return rest
        hits = block.at_atoms(y)
        codes = REST + (hits * (atom_codes(hits.shape[1]) - REST)).sum(1, keepdims=True)
        atom = hits.any(1)
        own = jnp.where(atom, block.log_scale, rest.score), jnp.where(atom, 1, rest.factor)
        return Term(*own).times(self.lattices["atoms"].density(x, 1.0 * codes, 0.0))

    def densities(self) -> Callable[[Covariates], tuple[Density, Array]] | None:
        makers = {name: lattice.densities() for name, lattice in self.lattices.items()}
        if None in makers.values():
            return None

        def at(x: Covariates) -> tuple[Density, Array]:
            found = {name: make(x) for name, make in makers.items()}
            good = jnp.stack([good for _, good in found.values()]).all()
            return self.model.whole({name: part for name, (part, _) in found.items()}), good

        return at
