"""The keywords that the estimator and the array functions share: their defaults and their checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from jaxrbf.data.design import Design
from jaxrbf.problem import Controls, Settings
from jaxrbf.robust.losses import LOSSES
from jaxrbf.runtime.backends import is_jax, is_traced
from jaxrbf.smooth.families import FAMILIES
from jaxrbf.smooth.families.family import Family
from jaxrbf.smooth.terms import KINDS

METHOD_NAMES = ("smooth", "rbf")
NOISES = ("auto", "constant", "varying")
RESOLUTIONS = (32, 64, 128, 256)


def resolution_for(wanted: float) -> int:
    """The least that is as large, or else the largest."""
    return next((size for size in RESOLUTIONS if size >= wanted), RESOLUTIONS[-1])


def check_kind(name: str, kind: Any) -> None:
    """Of a term that is given without a formula."""
    check_choice(
        name, kind, [key for key, term in KINDS.items() if term.is_written and not term.needs_formula]
    )


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def _plain(value: Any) -> Any:
    """An array of no axes as a number."""
    is_single = (isinstance(value, np.ndarray) or is_jax(value)) and value.ndim == 0
    return value.item() if is_single else value


def check_positive(name: str, value: Any) -> None:
    value = _plain(value)
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


def check_single(name: str, value: Any) -> None:
    if np.shape(value) != ():
        raise ValueError(f"{name} must be a single number, not an array of shape {np.shape(value)}.")


def check_whole(name: str, value: Any, least: int) -> None:
    value = _plain(value)
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}.")


def per_term(name: str, value: Any, terms: int) -> np.ndarray:
    """One number for each term, from one for all or a sequence."""
    try:
        values = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be 'auto', a number or one number per term, not {value!r}.") from None
    if values.shape not in ((), (terms,)):
        raise ValueError(f"{name} has {values.size} values, but the model has {terms} terms.")
    return np.broadcast_to(values, (terms,))


@dataclass(frozen=True)
class Options:
    """See docs/reference.md. `terms` is one kind per column, a formula's right side, or a design."""

    method: str = "smooth"
    loss: str = "tukey"
    tuning: float | None = None
    degree: Any = "auto"
    warp: Any = "auto"
    terms: Sequence[str] | str | Design | None = None
    scale: Any = None
    noise: str = "auto"
    tol: float = 1e-7
    max_iter: int = 1000
    resolution: int | None = None
    family: str = "auto"  # which is Gaussian, once the estimator has looked at y

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHOD_NAMES)
        check_choice("loss", self.loss, tuple(LOSSES))
        check_choice("noise", self.noise, NOISES)
        if self.method == "rbf" and self.noise == "varying":
            raise ValueError(
                "method='rbf' has one scale for all rows: use method='smooth' for varying noise."
            )
        check_choice("family", self.family, ("auto", *FAMILIES))
        if not self.is_gaussian and self.method == "rbf":
            raise ValueError(
                f"method='rbf' is only for a Gaussian response: family={self.family!r} needs 'smooth'."
            )
        is_refused = self.noise == "varying" and not self.family_class.noise_may_vary
        if is_refused or (self.scale is not None and not self.is_gaussian):
            raise ValueError(
                f"With family={self.family!r} the noise follows the mean: leave out scale and noise."
            )
        for name, value in (("tol", self.tol), ("tuning", self.tuning), ("scale", self.scale)):
            if is_traced(value):
                check_single(name, value)
            elif value is not None or name == "tol":
                check_positive(name, value)
        if is_traced(self.max_iter):
            check_single("max_iter", self.max_iter)
        else:
            check_whole("max_iter", self.max_iter, 1)
        if self.resolution not in (None, *RESOLUTIONS):
            raise ValueError(f"resolution must be None or one of {RESOLUTIONS}, not {self.resolution!r}.")

    def settings(self, design: Design, bandwidth_given: bool, sizes: tuple[int, ...]) -> Settings:
        roles = tuple(part.role for part in design.parts)
        degree = self._numbers("degree", self.degree, 1 if bandwidth_given else None, design)
        warp = self._numbers("warp", self.warp, 0 if bandwidth_given else None, design)
        if degree is not None and not set(degree) <= {0, 1, 2, 3}:
            raise ValueError(f"degree must be 0, 1, 2 or 3, not {self.degree!r}.")
        if warp is not None and not all(0 <= share <= 1 for share in warp):
            raise ValueError(f"warp must lie between 0 and 1, not {self.warp!r}.")
        kinds = {part.kind for part in design.parts}
        if self.method == "rbf" and (any(warp or ()) or kinds - {"smooth", "constant"}):
            raise ValueError("method='rbf' has no warp, and only smooth terms: use method='smooth'.")
        return Settings(
            method=self.method,
            loss=self.loss,
            family="gaussian" if self.is_gaussian else self.family,
            roles=roles,
            degree=None if degree is None else tuple(map(int, degree)),
            warp=warp,
            sizes=sizes if self.method == "smooth" else (),
        )

    @property
    def is_gaussian(self) -> bool:
        return self.family in ("auto", "gaussian")

    @property
    def family_class(self) -> type[Family]:
        return FAMILIES["gaussian" if self.is_gaussian else self.family]

    @property
    def constant(self) -> Any:
        """The loss's: a float, unless it is traced."""
        if self.tuning is None:
            return LOSSES[self.loss].efficient
        return self.tuning if is_traced(self.tuning) else float(self.tuning)

    def controls(self, dtype: Any) -> Controls:
        def number(value: Any, dtype: Any = dtype) -> Any:
            return value.astype(dtype) if is_traced(value) else np.array(value, dtype)[()]

        family, loss = self.family_class, LOSSES[self.loss](self.constant)
        tested = self.noise == "auto" and loss.is_robust and self.scale is None and family.noise_may_vary
        steps = self.max_iter if is_traced(self.max_iter) else min(self.max_iter, 2**30)
        return Controls(
            scale=None if self.scale is None else number(self.scale),
            noise=np.asarray(not tested) if tested or self.noise == "varying" else None,
            tuning=number(self.constant),
            mean_curvature=number(family.mean_curvature(loss)),
            tol=number(self.tol),
            max_iter=number(steps, np.int32),
            most_functions=number(0),
        )

    def design(self, width: int) -> Design:
        if isinstance(self.terms, Design):
            return self.terms
        if isinstance(self.terms, str):
            from jaxrbf.data.resolving import design_of_array  # which imports pandas

            return design_of_array(self.terms, width)
        kinds = ("smooth",) * width if self.terms is None else tuple(self.terms)
        if len(kinds) != width:
            raise ValueError(f"terms has {len(kinds)} kinds, but x has {width} columns.")
        for kind in kinds:
            check_kind("Each of terms", kind)
        return Design.plain([f"x{j}" for j in range(width)], kinds)

    @staticmethod
    def _numbers(name: str, value: Any, default: int | None, design: Design) -> tuple[float, ...] | None:
        if is_auto(value):
            value = default
        if value is None:
            return None
        return tuple(per_term(name, design.padded(value), len(design.parts)).tolist())
