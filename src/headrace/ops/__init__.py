"""NumPy functions as checked, differentiable ops. Each framework's own package wires them in."""
