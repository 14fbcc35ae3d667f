"""The distribution of y at one x, and all that can be asked of it."""
