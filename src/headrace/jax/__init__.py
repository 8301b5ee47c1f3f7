"""What needs JAX."""

import jax

from headrace.core import versions

versions.check("JAX", jax.__version__)
