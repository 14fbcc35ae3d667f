"""Bootstrap draws, and the bands and tests built on them."""
