"""L-BFGS for the small convex problems of linear heads and calibration."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController


@cache
def openblas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")


def minimise(cost: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, **options: Any) -> Any:
    """SciPy's result. `cost` gives the value and its gradient."""
    from scipy.optimize import minimize

    # SciPy's idle threads and torch's would otherwise spin on each other's cores, which takes 20 times as long.
    with openblas().limit(limits=1):
        return minimize(cost, start, jac=True, method="L-BFGS-B", options=options)
