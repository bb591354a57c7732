"""A model's terms, and how each gets its numbers from the covariates.

The core has one column for each term. An interaction's is 0, and it reads those of its two sides. A side
that is no term of the formula is a hidden one, at the end. A term of a constant covariate keeps its place, as
a line through a column of zeros.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrbf.data.calendar import Calendar
from jaxrbf.data.transforms import TRANSFORMS
from jaxrbf.problem import Role
from jaxrbf.runtime.backends import Array, backend, is_traced
from jaxrbf.smooth.terms import KINDS
from jaxrbf.smooth.terms.term import Term


@dataclass(frozen=True)
class Part:
    """One term."""

    name: str
    kind: str
    columns: tuple[int, ...]  # of the covariates: one, or an interaction's two
    transform: str = ""
    period: float = 0.0
    calendar: Calendar | None = None
    sides: tuple[int, ...] = ()  # an interaction's, among the terms
    hidden: bool = False
    levels: int = 0  # of codes that are traced, if the formula says

    @property
    def traits(self) -> type[Term]:
        """The class of its kind."""
        return KINDS[self.kind]

    @property
    def is_fixed(self) -> bool:
        """Whether it is an estimated effect of one covariate, and not a random one."""
        return self.traits.is_estimated and not self.traits.is_random and not self.sides

    @property
    def role(self) -> Role:
        return Role(self.kind, self.period, self.sides, self.hidden)

    @property
    def is_exposure(self) -> bool:
        return self.traits.is_offset and self.transform == "log"

    def applied(self, values: Array) -> Array:
        if self.kind == "constant":
            return abs(0 * values)
        if self.calendar:
            return self.calendar.phase(values)
        values = TRANSFORMS[self.transform].apply(values) if self.transform else values
        return values % self.period if self.period else values

    def slope(self, values: np.ndarray) -> Any:
        if self.calendar:
            return self.calendar.slope(values)
        with np.errstate(divide="ignore"):
            return TRANSFORMS[self.transform].slope(values) if self.transform else 1.0

    def steps(self, limits: Float[np.ndarray, "2"], points: int) -> Float[np.ndarray, "points"]:
        """At which to show it, given its covariate's range: even after the transform, or over one period."""
        if self.kind == "constant":
            return limits[:1]
        if self.transform:
            transform = TRANSFORMS[self.transform]
            low, high = transform.apply(limits)
            return transform.undo(np.linspace(low, high, points)).clip(*limits)
        low, high = (
            self.calendar.ends(limits[0]) if self.calendar else (0, self.period) if self.period else limits
        )
        return np.linspace(low, high, points)


@dataclass(frozen=True)
class Design:
    parts: tuple[Part, ...]
    width: int  # the number of covariates

    @classmethod
    def plain(cls, names: Sequence[str], kinds: Sequence[str]) -> "Design":
        """One term for each covariate."""
        return cls(
            tuple(Part(name, kind, (j,)) for j, (name, kind) in enumerate(zip(names, kinds, strict=True))),
            len(names),
        )

    @cached_property
    def shown(self) -> int:
        return sum(not part.hidden for part in self.parts)

    @cached_property
    def is_plain(self) -> bool:
        """The core's columns are the covariates."""
        return len(self.parts) == self.width and all(
            part.columns == (j,) and not (part.transform or part.period or part.kind == "constant")
            for j, part in enumerate(self.parts)
        )

    def with_constants(self, constant: Collection[int]) -> "Design":
        """The same terms, of which those of these covariates have the kind "constant", and no effect."""

        def has_effect(part: Part) -> bool:
            if part.traits.is_offset or not any(j in constant for j in part.columns):
                return True
            # A factor's single level still takes up the other side's main effect, where that is no term.
            sides = [self.parts[side] for side in part.sides]
            return any(
                side.kind == "factor" and other.hidden and other.columns[0] not in constant
                for side, other in zip(sides, sides[::-1], strict=True)
            )

        parts = [
            part if has_effect(part) else Part(part.name, "constant", part.columns)
            for part in self.parts[: self.shown]
        ]
        for j, part in enumerate(parts[:]):
            sides = [self.parts[side] for side in part.sides]
            sides = [side if side in parts else replace(side, hidden=True) for side in sides]
            parts += [side for side in sides if side not in parts]
            parts[j] = replace(part, sides=tuple(map(parts.index, sides)))
        return Design(tuple(parts), self.width)

    def by_term(self, x: Float[Array, "points covariates"]) -> Float[Array, "points terms"]:
        """Each term's covariate, and an interaction's first."""
        if self.is_plain:
            return x
        values = x[:, np.array([part.columns[0] for part in self.parts])]
        for j, part in enumerate(self.parts):
            if part.kind == "constant":  # an interaction too, which is missing where its second side is
                values[np.isnan(x[:, part.columns[-1]]), j] = np.nan
        return values

    def applied(self, values: Float[Array, "points terms"]) -> Float[Array, "points terms"]:
        """The core's columns, from `by_term`. An interaction's is NaN where one of its sides is."""
        if self.is_plain:
            return values
        xp = backend(values).xp
        values = values.astype(np.float64, copy=False) if xp is np else values * 1.0
        columns = [part.applied(column) for part, column in zip(self.parts, values.T, strict=True)]
        for j, part in enumerate(self.parts):
            if part.sides:
                columns[j] = abs(sum(0 * columns[side] for side in part.sides))
        return xp.stack(columns).T

    def inputs(self, x: Float[Array, "points covariates"]) -> Float[Array, "points terms"]:
        if not self.is_plain and not is_traced(x):
            self.check(np.asarray(x), range(len(x)))
        return self.applied(self.by_term(x))

    def check(self, x: Float[np.ndarray, "points covariates"], labels: Any, unexposed: bool = False) -> None:
        """`unexposed` allows an exposure of 0. For an offset log1p is no way out: it gives wrong rates."""
        for part in self.parts:
            if part.transform:
                values = x[:, part.columns[0]]
                values = np.where(values == 0, 1, values) if unexposed and part.is_exposure else values
                TRANSFORMS[part.transform].check(part.name, values, labels, advise=not part.traits.is_offset)

    def padded(self, values: Any) -> Any:
        """One value for each term, from one for each that is shown. Anything else is left as it is."""
        if self.shown == len(self.parts) or np.shape(values) != (self.shown,):
            return values
        values = values if hasattr(values, "dtype") and is_traced(values) else np.asarray(values)
        return values[np.minimum(np.arange(len(self.parts)), self.shown - 1)]
