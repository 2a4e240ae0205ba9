"""How far a result may be from float64: the one table of bounds, on the relative L2 error."""

import numpy as np

# "op": one op, or one op and its gradient. "model": several layers in a row, or several steps of training.
BOUNDS = {
    "ieee": {"op": 1e-5, "model": 5e-5},
    "tf32": {"op": 1e-3, "model": 5e-3},
    "bf16": {"op": 1e-2, "model": 3e-2},
    "float64": {"op": 1e-12, "model": 1e-10, "finite differences": 1e-6},
}
SLOPE_BOUND = 5e-5  # how far from 1 the slope of TF32 results against float64 may be: rounding errors cancel in it


def bound(setting, depth="op"):
    if setting.precision == "bf16":
        return BOUNDS["bf16"][depth]
    return BOUNDS["tf32" if (setting.device, setting.precision) == ("cuda", "fp32") else "ieee"][depth]


def relative_error(actual, expected):
    """Infinite unless both are finite, and for anything but zeros where zeros are expected."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return np.inf
    error, size = np.linalg.norm(actual - expected), np.linalg.norm(expected)
    return error / size if size else (np.inf if error else 0.0)


def assert_close(actual, expected, limit):
    """Compares two arrays, or two mappings of arrays name by name."""
    if not isinstance(expected, dict):
        actual, expected = {"result": actual}, {"result": expected}
    assert actual.keys() == expected.keys()
    errors = {name: relative_error(actual[name], expected[name]) for name in expected}
    wrong = {name: f"{error:.2e}" for name, error in errors.items() if not error <= limit}
    assert not wrong, f"relative errors above {limit:g}: {wrong}"


def assert_identical(actual, expected):
    """Compares two mappings of finite arrays bit for bit."""
    assert_close(actual, expected, 0.0)
