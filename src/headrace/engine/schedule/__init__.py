"""Which work is done when."""
