"""Bands from a pilot with a trend, a scale and a shape, each a Gaussian process in x."""
