"""Robust additive models in JAX.

Names load on first use, because importing JAX, scikit-learn and matplotlib takes seconds.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "AdditiveRegressor": "additive.estimator",
    "AdditiveClassifier": "additive.classifier",
    "fit": "additive.estimator",
    "load": "additive.estimator",
    "robust_score": "additive.scoring",
    "backfit": "additive.arrays",
    "cross_validate": "tuning.grid",
    "cv_score": "tuning.grid",
    "tune_bandwidth": "tuning.gradient",
    "simulate": "simulation",
    "RobustLinearRegressor": "companions.linear",
    "SIR": "companions.reduction",
    "DAME": "companions.reduction",
    "identify_outliers": "companions.reduction",
    "IndexRegressor": "companions.reduction",
    "RunRegressor": "companions.runs",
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
