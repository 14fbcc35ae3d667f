"""Numerics with no statistics in them: sums over pairs, tiles and roots."""
