"""Estimators that are ratios of sums of product kernels. The engine and the lattice take those."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcde.engine import nearby
from jaxcde.engine.dispatch import lattice_pays
from jaxcde.engine.lattice import MAX_AXES
from jaxcde.engine.problem import Problem, Shortlist, Terms
from jaxcde.engine.sums import staged_sums
from jaxcde.engine.term import Term
from jaxcde.kernels.product import NARROW, Window
from jaxcde.laws.base import Law
from jaxcde.laws.mixture import Mixture
from jaxcde.smoothing import clipping, tracks
from jaxcde.smoothing.binned import NodeWeights
from jaxcde.smoothing.conditional import Conditional, Floors
from jaxcde.smoothing.left_out import own_weight, problem_for, remaining


class Factor(NamedTuple):
    """A window, and the points at which it is summed."""

    window: Window
    points: Array
    floors: Array | None = None  # The smallest parameters at which each point is scored.
    normalised: bool = False  # Whether the sum is divided by the rows' masses.

    @property
    def scored(self) -> Window:
        return self.window.widened(self.floors)


class Separable(Conditional):
    """The density is Σ Kx Ky / Σ Kx, times any marginal densities."""

    @property
    def divides(self) -> bool:
        """False if the denominator is the plain weight of the rows."""
        return self.conditional

    def factors(self, floors: Floors, points: tuple[Array, Array] | None) -> list[Factor]:
        """The covariates, the response, then the margins: at (x, y) `points`, or at the rows."""
        raise NotImplementedError

    def _columns(self) -> list[Any]:
        axes = self.axes()
        return [kernel for key in ("x", "y") if key in axes for kernel in axes[key].kernels]

    def lattice_obstacle(self) -> str | None:
        columns = self._columns()
        if not 0 < sum(not kernel.levels for kernel in columns) <= MAX_AXES:
            return f"it takes from 1 to {MAX_AXES} continuous columns in all"
        if math.prod(kernel.levels or 1 for kernel in columns) > tracks.MAX_LEVELS:
            return f"it takes up to {tracks.MAX_LEVELS} combinations of levels"
        if len(columns) > NARROW or not all(kernel.gridded for kernel in columns):
            return "it takes Gaussian and beta kernels, and no periodic column"
        if self.sample.groups is not None or clipping.applies(self):
            return "it takes no groups, lags or clipping"
        return None

    def on_lattice(self, work: float) -> bool:
        engine, smooth = self.settings.engine, sum(not k.levels for k in self._columns())
        pays = engine == "auto" and lattice_pays(len(self.sample), work, smooth)
        return engine == "lattice" or (pays and self.lattice_obstacle() is None)

    def formula_left_out(self, robust: bool) -> Array:
        if self.signed and self.proper:
            return super().formula_left_out(robust)
        return self._ratio(None, robust, self.on_lattice(len(self.sample) ** 2), 0.0).log()

    def lattice_density(self, x: Array, y: Array, slack: float) -> Term:
        return self._ratio((x, y), False, True, slack)

    def lattice_laws(self, queries: int) -> Callable[[Array], tuple[Law, Array]] | None:
        simple = self.conditional and self.proper and self.sample.y.width == 1
        return (
            self.binned_laws() if simple and self.on_lattice(queries * len(self.sample)) else None
        )

    def binned_laws(self) -> Callable[[Array], tuple[Law, Array]]:
        x, y = (factor.window for factor in self.factors({}, None)[:2])
        binned = NodeWeights(x, y, self.sample.row_weights)
        mass, domain = binned.window.mass(), self.domain(y)

        def law(point: Array) -> tuple[Mixture, Array]:
            weights, good = binned(point)
            return Mixture(weights.shares(mass), binned.window, domain, False), good

        return law

    def _ratio(self, points: Any, robust: bool, lattice: bool, slack: float) -> Term:
        """The density at `points`, or at each row without that row, from one pass over the pairs.

        A copula's rows and their masses move with the bandwidths, so those are the engine's knobs.
        """
        moving = {
            key: len(params)
            for key, params in self.params.items()
            if len(params) <= NARROW and (lattice or key != "x" or not self.conditional)
        }

        def stage(knobs: list[Array], inputs: Any) -> tuple[Problem, Any]:
            (model, points), supply = inputs, iter(knobs)
            moved = {key: jnp.stack([next(supply) for _ in range(k)]) for key, k in moving.items()}
            model = model.replace(params=model.params | moved)
            sums = _Sums(model, model.factors(model.floors(robust), points), points is None, robust)
            problem, guesses = sums.on_lattice(slack) if lattice else (sums.problem, None)
            return problem, (sums.scales, guesses)

        knobs = [value for key in moving for value in self.params[key]]
        sums, (scales, guesses) = staged_sums(stage, knobs, (self, points))
        terms = [Term(score, value) for score, (value,) in sums]
        for k, (guess, good) in enumerate(guesses or ()):
            terms[k] = Term(*(jnp.where(good, a, b) for a, b in zip(guess, terms[k])))
        if self.divides:
            score, below = terms.pop(0)
            terms.append(Term(-score, 1 / jnp.where(below == 0, jnp.inf, below)))
        return functools.reduce(Term.times, terms + scales)


class _Sums:
    """The sums behind a density: the denominator if there is one, the numerator, the margins."""

    def __init__(self, model: Separable, factors: list[Factor], own: bool, robust: bool) -> None:
        self.sample, self.factors, self.own, self.robust = model.sample, factors, own, robust
        self.divides = divides = model.divides
        windows = [factor.scored for factor in factors]
        masses = [f.window.mass() if f.normalised else 1.0 for f in factors[1:]]
        self.mass = masses[0] if divides and not isinstance(masses[0], float) else None

        def pair(query: Any, row: Any) -> list[Terms]:
            near, *others = (w.pair(q, r) for w, q, r in zip(windows, query, row[0]))
            near = windows[0].weight(near)
            below = near if row[1] is None else near.times(Term(0.0, row[1]))
            return [Terms(s, [f]) for s, f in self._grouped(below, near.times(others[0]), others)]

        queries = [window.query(factor.points) for window, factor in zip(windows, factors)]
        rows = [window.rows() for window in windows], self.mass
        self.problem = problem_for(
            model.sample,
            robust if own else None,
            model.settings.engine,
            windows,
            pair,
            queries,
            rows,
        )
        # What turns the numerator and each margin into a density, the denominator aside.
        norms = [window.norm(factor.points) for window, factor in zip(windows, factors)]
        self.scales = [norms[1] if divides else norms[1].times(norms[0]), *norms[2:]]
        for k in range(divides, len(masses)):
            total = remaining(
                model.sample, robust if own else None, model.settings.engine, masses[k]
            )
            self.scales[k] = self.scales[k].over(total)

    def _grouped(self, below: Any, above: Any, responses: list[Any]) -> list[Any]:
        return [below] * self.divides + [above, *responses[1:]]

    def on_lattice(self, slack: float) -> tuple[Problem, list[tuple[Term, Array]]]:
        """Each sum from the lattice and where that is good, with the problem for the others.

        An error of `slack` in a density is good too.
        """
        sample, problem, weights = self.sample, self.problem, self.sample.row_weights
        joint = [kernel for factor in self.factors[:2] for kernel in factor.window.kernels]
        x, *others = (
            _readings(factor, weights, joint if k < 2 else factor.window.kernels)
            for k, factor in enumerate(self.factors)
        )
        below = weights if self.mass is None else weights * self.mass
        groups = self._grouped((x, below), (x + others[0], weights), [(r, weights) for r in others])
        values, errors = map(list, zip(*(tracks.lattice_sums(*group) for group in groups)))
        if self.own:  # A row's score against itself is 0.
            itself, weight = (
                problem.pair(problem.queries, problem.rows),
                own_weight(sample, self.robust),
            )
            values = [v - weight * f for v, (_, (f,)) in zip(values, itself)]
        good = [error < tracks.TOLERANCE * value for value, error in zip(values, errors)]
        for k, scale in enumerate(self.scales if slack else (), self.divides):
            unit = jnp.where(good[0], values[0], 0) if self.divides and k == 1 else 1.0
            good[k] |= errors[k] * scale.value() < slack * unit
        # A sum of size 1 keeps the derivative of its logarithm in range.
        sizes = [lax.stop_gradient(jnp.maximum(value, 1e-30)) for value in values]
        guesses = [Term(jnp.log(s), jnp.maximum(v, 0) / s) for v, s in zip(values, sizes)]
        return problem.replace(shortlist=self._shortlist(good)), list(zip(guesses, good))

    def _shortlist(self, good: list[Array]) -> Shortlist:
        tiles, windows = self.sample.tiles, [factor.scored for factor in self.factors]
        if tiles is None:
            tiles = nearby.tiling(self.factors[1].window.data)

        def ceilings(probes: Any, boxes: Any) -> list[Array]:
            near, *others = (w.ceiling(p, q, b) for w, (p, q), b in zip(windows, probes, boxes))
            return self._grouped(near, near + others[0], others)

        probes = [(f.points, query) for f, query in zip(self.factors, self.problem.queries)]
        boxes = [nearby.boxes(window.data, tiles) for window in windows]
        return lax.stop_gradient(Shortlist([~g for g in good], tiles, probes, boxes, ceilings))


def _readings(factor: Factor, weights: Array, together: Any) -> list[tracks.Reading]:
    size, floors = tracks.nodes_for(together, len(weights)), factor.floors
    return [
        tracks.Reading(
            factor.window.column(k),
            weights,
            size,
            factor.points[:, k],
            None if floors is None else floors[:, k],
        )
        for k in range(len(factor.window.kernels))
    ]
