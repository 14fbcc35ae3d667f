"""Kernel conditional density estimation in JAX."""

import importlib
from types import ModuleType

from jaxcde import asymptotics, diagnostics, kernels, rules, simulate
from jaxcde.ask.density import cdf, log_pdf, pdf
from jaxcde.ask.moments import effective_size, expect, mean, moment_density, slope, variance
from jaxcde.ask.shape import Modes, Regions, hdr, modes, quantile, sample
from jaxcde.data.columns import periodic
from jaxcde.estimators.adaptive import adaptive_kernel
from jaxcde.estimators.copula_density import copula_density
from jaxcde.estimators.density import kernel_density
from jaxcde.estimators.double_kernel import double_kernel
from jaxcde.estimators.ensemble import ensemble
from jaxcde.estimators.full_bandwidth import full_bandwidth
from jaxcde.estimators.local_parametric import local_parametric
from jaxcde.estimators.local_polynomial import local_polynomial
from jaxcde.estimators.quantile_copula import quantile_copula
from jaxcde.estimators.regression import kernel_regression
from jaxcde.estimators.stack import stack
from jaxcde.estimators.trend import trend_kernel
from jaxcde.files.archive import load, save
from jaxcde.fitting import fit
from jaxcde.infer.bootstrap import bootstrap
from jaxcde.infer.certainty import certainty_band
from jaxcde.infer.confidence import confidence_band
from jaxcde.infer.curves import Band
from jaxcde.infer.hypotheses import Verdict, covariate_test, group_test, independence_test
from jaxcde.kernels import Kernel
from jaxcde.model import Model
from jaxcde.smoothing.options import Options
from jaxcde.tune.losses import loo_loss
from jaxcde.tune.search import Report
from jaxcde.tune.selection import select

__all__ = [
    "Band",
    "Kernel",
    "Model",
    "Modes",
    "Options",
    "Regions",
    "Report",
    "Verdict",
    "adaptive_kernel",
    "asymptotics",
    "bootstrap",
    "cdf",
    "certainty_band",
    "confidence_band",
    "copula_density",
    "covariate_test",
    "diagnostics",
    "double_kernel",
    "effective_size",
    "ensemble",
    "expect",
    "fit",
    "full_bandwidth",
    "group_test",
    "hdr",
    "independence_test",
    "kernel_density",
    "kernel_regression",
    "kernels",
    "load",
    "local_parametric",
    "local_polynomial",
    "log_pdf",
    "loo_loss",
    "mean",
    "modes",
    "moment_density",
    "pdf",
    "periodic",
    "quantile",
    "quantile_copula",
    "rules",
    "sample",
    "save",
    "select",
    "simulate",
    "slope",
    "stack",
    "trend_kernel",
    "variance",
]


def __getattr__(name: str) -> ModuleType:
    """The adapters load their libraries, so they wait until they are asked for."""
    if name not in ("numpyro", "plot", "sklearn"):
        raise AttributeError(f"module 'jaxcde' has no attribute {name!r}")
    return importlib.import_module(f"jaxcde.{name}")
