"""Losses, and the search for the parameters that minimise them."""
