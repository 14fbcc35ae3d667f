"""From the data that users hold to standardised arrays."""
