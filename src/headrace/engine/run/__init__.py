"""One epoch from start to shutdown, and what a loader keeps between epochs."""
