"""Pictures, on matplotlib. They need the extra `plot`.

Each function draws on `ax`, or on a new figure, and returns the axes; `corner` makes a grid. With
several covariates, `along` names the one that varies. The others are held at `at`, a dictionary by
name or position, or else at their median or commonest level. `x` and `y` are the values to draw at,
by default over the bulk of the data.
"""

from jaxcde.plot.bands import band, effect
from jaxcde.plot.checks import calibration, pit_histogram, search
from jaxcde.plot.joint import contours, corner
from jaxcde.plot.shapes import density, fan, regions, slices

__all__ = [
    "band",
    "calibration",
    "contours",
    "corner",
    "density",
    "effect",
    "fan",
    "pit_histogram",
    "regions",
    "search",
    "slices",
]
