"""Sums of product kernels over a sample: exact, or from a lattice with a bound on its error."""
