"""One effect for each level."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrbf.problem import Role
from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.blocks import LevelBlock
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.standalone import Standalone
from jaxrbf.smooth.terms.term import (
    Axis,
    Density,
    Effect,
    FittedTerm,
    Functions,
    Margin,
    Roughening,
    Smoothness,
    Term,
)

FEW_LEVELS = 256  # a factor with more costs time and memory only in proportion to them, as a random one does


class Factor(Term):
    """Its nodes are the codes 0, 1, and so on. If they are too many, the noise is the same in all."""

    has_levels = True
    takes_argument = True  # the number of levels, for codes that are traced

    @classmethod
    def refusal(cls, text: str, column: str, transform: str, argument: float | str) -> str:
        is_wrong = transform or isinstance(argument, str) or argument % 1
        return f"Cannot read {text}: write {text.partition('(')[0].strip()}({column})." if is_wrong else ""

    @classmethod
    def of(cls, role: Role, size: int, *common: Any) -> Term:
        return (LargeFactor if cls is Factor and size > FEW_LEVELS else cls)(size, *common)

    @classmethod
    def effects(cls, fitted: FittedTerm) -> Iterator[Effect]:
        first, *others = fitted.levels
        names = (f"{level} vs {first}" for level in others)
        return zip(names, *fitted.differences(np.arange(1.0, len(fitted.levels)), 0), strict=True)

    @property
    def least_rows(self) -> int:
        return 2048  # whatever its levels, which under `jit` may be unknown

    @property
    def group_count(self) -> int:
        return self.size if self.size <= FEW_LEVELS else 1

    def lay_out(self, column: Distribution) -> Axis:
        codes = np.arange(self.nodes, dtype=column.least.dtype) + 0 * column.least
        return self.unwarped(codes * -(-self.size // self.nodes), 0 * codes, column)

    def functions(self, axis: Axis, smoothness: Smoothness, density: Density) -> Functions:
        return self.groups(axis) * (density > 0)[:, None], 0 * density[:, : self.size]

    def loose(self, axis: Axis, smoothness: Smoothness, density: Density, by: Roughening) -> Functions:
        functions, penalty = self.functions(axis, smoothness, density)
        return functions[:, 1:], penalty[:, 1:]

    def groups(self, axis: Axis) -> Float[Array, "terms groups nodes"]:
        if self.size > FEW_LEVELS:
            return 1 + axis.rank[:, None]
        return (axis.nodes[:, None] == np.arange(self.size)[:, None]).astype(axis.nodes.dtype)

    def margin(self, size: int) -> Margin:
        return Margin(np.eye(size, self.nodes), np.zeros(size))


@dataclass(frozen=True)
class LargeFactor(Standalone, Factor):
    """Too many levels for the dense system. They are a diagonal block, which has a penalty only if random."""

    @property
    def least_rows(self) -> int:
        """A subsample would miss most levels."""
        return sys.maxsize

    def block(self, mass: Array, count: Array, stiff: bool = False) -> LevelBlock:
        penalty = backend(mass).xp.full((1, self.size), self.is_random, mass.dtype)
        return LevelBlock(penalty, (1 / count)[None])
