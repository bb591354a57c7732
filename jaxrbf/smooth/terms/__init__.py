"""The kinds of term, and the way to ask all of a model's terms the same thing."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from jaxrbf.data.sizes import FEW_LEVELS
from jaxrbf.problem import Role, Settings
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.smooth.tables import Basis
from jaxrbf.smooth.terms.curve import Curve
from jaxrbf.smooth.terms.cyclic import Cyclic
from jaxrbf.smooth.terms.factor import Factor
from jaxrbf.smooth.terms.gridded import Gridded, Hidden
from jaxrbf.smooth.terms.interaction import Interaction
from jaxrbf.smooth.terms.line import Line
from jaxrbf.smooth.terms.monotone import Decreasing, Increasing
from jaxrbf.smooth.terms.offset import Offset
from jaxrbf.smooth.terms.random import LargeFactor, Random
from jaxrbf.smooth.terms.term import Term

KINDS: dict[str, type[Term]] = {
    "smooth": Curve,
    "linear": Line,
    "factor": Factor,
    "cyclic": Cyclic,
    "increasing": Increasing,
    "decreasing": Decreasing,
    "random": Random,
    "interaction": Interaction,
    "offset": Offset,
}
_DEGREES, _WARPS = (1, 2), (0.0, 0.6)  # the automatic candidates


class Terms(tuple[Term, ...]):
    """Equal terms are asked together, so that a compiled program does not grow with their number."""

    @property
    def nodes(self) -> int:
        return self[0].nodes

    @cached_property
    def gridded(self) -> list[tuple[int, Gridded]]:
        """With their indices, in their coefficients' order: interactions, and then levels, most first."""
        found = [(index, term) for index, term in enumerate(self) if isinstance(term, Gridded)]
        return sorted(found, key=lambda pair: (pair[1].has_levels, -pair[1].size * pair[1].has_levels))

    @cached_property
    def directions(self) -> np.ndarray:
        return np.array([term.direction for term in self], np.int32)

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.array([isinstance(term, Offset) for term in self])

    def offset(self, x: Array) -> Array:
        """The sum of each row's offsets."""
        return sum(x[:, j] for j in np.flatnonzero(self.offsets).tolist())

    def ordered_only(self, freedom: Array, rows: Array) -> Array:
        """Degrees of freedom for the errors' correlation. Levels and offsets take all, and so get none."""
        unordered = self.offsets | [term.has_levels for term in self]
        return backend(freedom).xp.where(unordered, rows, freedom) if unordered.any() else freedom

    def each(self, question: Callable[..., Any], *stacks: Any) -> Any:
        """`question(term, ...)` with each term's own part of the stacks. The answers are stacked."""
        answers, order = self._ask(question, stacks)
        if len(answers) == 1:
            return answers[0]
        return leafwise(lambda *parts: backend(parts[0]).xp.concatenate(parts)[np.argsort(order)], *answers)

    def basis(self, question: Callable[..., Any], *stacks: Any) -> Basis:
        """For a question whose answer is functions and their penalties, as many as each term has."""
        answers, order = self._ask(question, stacks)
        xp = backend(answers[0][0]).xp
        sizes = [penalty.shape[1] for _, penalty in answers for _ in range(len(penalty))]
        return Basis(
            xp.concatenate([functions.reshape(-1, functions.shape[2]) for functions, _ in answers]),
            xp.concatenate([penalty.ravel() for _, penalty in answers]),
            xp.asarray(np.repeat(order, sizes).astype(np.int32)),
        )

    @cached_property
    def _groups(self) -> dict[Term, list[int]]:
        groups: dict[Term, list[int]] = {}
        for index, term in enumerate(self):
            groups.setdefault(term, []).append(index)
        return groups

    def _ask(self, question: Callable[..., Any], stacks: tuple) -> tuple[list[Any], list[int]]:
        groups, answers = self._groups, []
        for term, members in groups.items():
            own = stacks if len(groups) == 1 else leafwise(lambda leaf, m=members: leaf[np.array(m)], stacks)
            answers.append(question(term, *own))
        return answers, [index for members in groups.values() for index in members]


@lru_cache(maxsize=64)
def terms_of(settings: Settings) -> Terms:
    roles, sizes = settings.roles, settings.sizes
    nodes = 1 + 4 * max(
        [64, *(size for size, role in zip(sizes, roles, strict=True) if KINDS[role.kind].grows)]
    )

    def term(index: int, role: Role) -> Term:
        degrees = _DEGREES if settings.degree is None else (settings.degree[index],)
        warps = _WARPS if settings.warp is None else (settings.warp[index],)
        if role.sides:
            return interaction_of(settings, role.sides, sizes[index], nodes, warps)
        own = _single(role, sizes[index], nodes, degrees, warps)
        return Hidden(1, nodes, degrees, warps, own) if role.hidden else own

    return Terms(map(term, range(len(roles)), roles))


def interaction_of(
    settings: Settings, columns: Any, size: int, nodes: int = 2, warps: tuple[float, ...] = _WARPS
) -> Interaction:
    """Of two of a model's terms, with `size` functions along a curve."""
    roles = [settings.roles[column] for column in columns]
    sides: Any = tuple(
        _single(role, settings.sizes[column], 65 if size <= 16 else 129, _DEGREES, _WARPS)
        for role, column in zip(roles, columns, strict=True)
    )
    sides = tuple(
        replace(side, nodes=max(side.size, 2))
        if side.has_levels
        else replace(side, size=size if side.grows else 1)
        for side in sides
    )
    # A factor's levels depart from the other side's own effect, if it has one. Random ones depart from 0.
    departs: Any = tuple(
        not side.has_levels or (role.kind == "factor" and not other.hidden)
        for side, role, other in zip(sides, roles, roles[::-1], strict=True)
    )
    return Interaction(size, nodes, (1,), warps, columns, sides, departs)


def _single(role: Role, size: int, *common: Any) -> Term:
    if role.period:
        return replace(Cyclic(size, *common), period=role.period)
    return (LargeFactor if role.kind == "factor" and size > FEW_LEVELS else KINDS[role.kind])(size, *common)
