"""The kinds of term. A new one is a subclass of `Term`, and a line in `KINDS`, whose key is its spelling."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from jaxrbf.problem import Role, Settings
from jaxrbf.runtime.backends import Array, backend, leafwise
from jaxrbf.smooth.algebra.blocks import Basis, TermBlock
from jaxrbf.smooth.algebra.tables import TermTable
from jaxrbf.smooth.terms.curve import Curve
from jaxrbf.smooth.terms.cyclic import Cyclic
from jaxrbf.smooth.terms.factor import Factor
from jaxrbf.smooth.terms.interaction import Interaction
from jaxrbf.smooth.terms.line import Constant, Line
from jaxrbf.smooth.terms.monotone import Decreasing, Increasing
from jaxrbf.smooth.terms.offset import Offset
from jaxrbf.smooth.terms.random import Random
from jaxrbf.smooth.terms.standalone import Hidden, Standalone
from jaxrbf.smooth.terms.term import Axis, Density, Smoothness, Term

KINDS: dict[str, type[Term]] = {
    "smooth": Curve,
    "linear": Line,
    "factor": Factor,
    "random": Random,
    "increasing": Increasing,
    "decreasing": Decreasing,
    "cyclic": Cyclic,
    "offset": Offset,
    "interaction": Interaction,
    "constant": Constant,
}
_DEGREES, _WARPS = (1, 2), (0.0, 0.6)  # the automatic candidates


class Terms(tuple[Term, ...]):
    """A model's terms. Equal ones are asked together, so that a compiled program does not grow with them."""

    @property
    def nodes(self) -> int:
        return self[0].nodes

    @cached_property
    def standalone(self) -> list[tuple[int, Standalone]]:
        """With their indices, in the order of their blocks: the dense ones, and then levels, most first."""
        found = [(index, term) for index, term in enumerate(self) if isinstance(term, Standalone)]
        return sorted(found, key=lambda pair: (pair[1].has_levels, -pair[1].size * pair[1].has_levels))

    @cached_property
    def pivots(self) -> bool:
        return any(term.pivots for term in self)

    @cached_property
    def directions(self) -> np.ndarray:
        return np.array([term.direction for term in self], np.int32)

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.array([term.is_offset for term in self])

    def offset(self, x: Array) -> Array:
        """The sum of each row's offsets."""
        return sum(x[:, j] for j in np.flatnonzero(self.offsets).tolist())

    def ordered_only(self, df: Array, rows: Array) -> Array:
        """Degrees of freedom for the errors' correlation. Levels and offsets take all, and so get none."""
        unordered = self.offsets | [term.has_levels for term in self]
        return backend(df).xp.where(unordered, rows, df) if unordered.any() else df

    def given(self, span: Array) -> Smoothness:
        return self.each(lambda term, spans: term.given(spans), span)

    def df(self, axes: Axis, smoothness: Smoothness, density: Density) -> Array:
        return self.each(lambda term, *parts: term.df(*parts), axes, smoothness, density)

    def blocks(self, tables: tuple[TermTable, ...], count: Array) -> tuple[TermBlock, ...]:
        """Those after the first, with their first smoothing parameters.

        `count` is that of all rows: a subsample has every row of a rare cell, and needs penalties as weak.
        """
        return tuple(
            term.block(table.mass, count) for (_, term), table in zip(self.standalone, tables, strict=True)
        )

    def basis(self, question: Callable[..., Any], *stacks: Any) -> Basis:
        """The first block, for a question whose answer is functions and their penalties."""
        answers, order = self._ask(question, stacks)
        xp = backend(answers[0][0]).xp
        sizes = [penalty.shape[1] for _, penalty in answers for _ in range(len(penalty))]
        owner = np.repeat(order, sizes).astype(np.int32)
        return Basis(
            xp.concatenate([functions.reshape(-1, functions.shape[2]) for functions, _ in answers]),
            xp.concatenate([penalty.ravel() for _, penalty in answers]),
            xp.asarray(owner),
            xp.asarray(owner[:, None] == np.arange(len(self))),
        )

    def each(self, question: Callable[..., Any], *stacks: Any) -> Any:
        """`question(term, ...)` with each term's part of the stacks. The answers are stacked."""
        answers, order = self._ask(question, stacks)
        if len(answers) == 1:
            return answers[0]
        return leafwise(lambda *parts: backend(parts[0]).xp.concatenate(parts)[np.argsort(order)], *answers)

    @cached_property
    def _groups(self) -> dict[Term, list[int]]:
        return {term: [j for j, other in enumerate(self) if other == term] for term in dict.fromkeys(self)}

    def _ask(self, question: Callable[..., Any], stacks: tuple) -> tuple[list[Any], list[int]]:
        groups, answers = self._groups, []
        for term, members in groups.items():
            parts = (
                stacks if len(groups) == 1 else leafwise(lambda leaf, m=members: leaf[np.array(m)], stacks)
            )
            answers.append(question(term, *parts))
        return answers, [index for members in groups.values() for index in members]


@lru_cache(maxsize=64)
def terms_of(settings: Settings) -> Terms:
    roles, sizes = settings.roles, settings.sizes
    curves = (size for size, role in zip(sizes, roles, strict=True) if KINDS[role.kind].has_bandwidth)
    nodes = 1 + 4 * max([64, *curves])

    def term(index: int, role: Role) -> Term:
        degrees = _DEGREES if settings.degree is None else (settings.degree[index],)
        warps = _WARPS if settings.warp is None else (settings.warp[index],)
        if role.sides:
            return interaction_of(settings, role.sides, sizes[index], nodes, warps)
        single = KINDS[role.kind].of(role, sizes[index], nodes, degrees, warps)
        return Hidden(1, nodes, degrees, warps, single) if role.hidden else single

    return Terms(map(term, range(len(roles)), roles))


def interaction_of(
    settings: Settings, columns: Any, size: int, nodes: int = 2, warps: tuple[float, ...] = _WARPS
) -> Interaction:
    """Of two of a model's terms, with `size` functions along a curve."""
    roles = {j: settings.roles[j] for j in columns}
    sides = [
        KINDS[role.kind].of(role, settings.sizes[j], nodes, _DEGREES, _WARPS) for j, role in roles.items()
    ]
    return Interaction.between(columns, sides, [role.hidden for role in roles.values()], size, nodes, warps)
