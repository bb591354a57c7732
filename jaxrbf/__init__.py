"""Robust additive models in JAX.

Names load on first use, because importing JAX, scikit-learn and matplotlib takes seconds.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "AdditiveRegressor": "additive",
    "fit": "additive",
    "load": "additive",
    "backfit": "arrays",
    "cross_validate": "search",
    "cv_score": "search",
    "tune_bandwidth": "search",
    "simulate": "simulation",
    "RobustLinearRegressor": "linear",
    "SIR": "reduction",
    "DAME": "reduction",
    "identify_outliers": "reduction",
    "IndexRegressor": "reduction",
    "RunRegressor": "runs",
}
_MODULES = ("datasets", "plots", "simulation")

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
