"""One task loop, and the transports that take a task to it."""
