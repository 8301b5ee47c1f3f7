"""Training through running out of memory."""
