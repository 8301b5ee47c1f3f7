"""Affine maps as six numbers. At this size plain Python is several times quicker than NumPy."""

from __future__ import annotations

import math

from headrace.vision.render.kernels.types import Matrix

IDENTITY: Matrix = 1, 0, 0, 0, 1, 0
TRANSPOSED: Matrix = 0, 1, 0, 1, 0, 0


def then(first: Matrix, second: Matrix) -> Matrix:
    (a, b, c, d, e, f), (g, h, i, j, k, m) = first, second
    return g * a + h * d, g * b + h * e, g * c + h * f + i, j * a + k * d, j * b + k * e, j * c + k * f + m


def determinant(matrix: Matrix) -> float:
    return matrix[0] * matrix[4] - matrix[1] * matrix[3]


def inverse(matrix: Matrix) -> Matrix:
    (a, b, c, d, e, f), size = matrix, determinant(matrix)
    return e / size, -b / size, (b * f - c * e) / size, -d / size, a / size, (c * d - a * f) / size


def shift(x: float, y: float) -> Matrix:
    return 1, 0, x, 0, 1, y


def rotation(degrees: float, height: float, width: float) -> Matrix:
    """Where each point of an image comes from, once that is turned counter-clockwise about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y = width / 2, height / 2
    return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y
