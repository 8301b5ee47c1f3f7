"""What to load, and in which order. No I/O and no threads."""
