"""The kinds of term, and the way to ask all of a model's terms the same thing."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from jaxrbf.data.problem import Settings
from jaxrbf.runtime.backends import backend, leafwise
from jaxrbf.smooth.tables import Basis
from jaxrbf.smooth.terms.curve import Curve
from jaxrbf.smooth.terms.factor import Factor
from jaxrbf.smooth.terms.line import Line
from jaxrbf.smooth.terms.term import Term

KINDS: dict[str, type[Term]] = {"smooth": Curve, "linear": Line, "factor": Factor}
_DEGREES, _WARPS = (1, 2), (0.0, 0.6)  # the automatic candidates


class Terms(tuple[Term, ...]):
    """Equal terms are asked together, so that a compiled program does not grow with their number."""

    @property
    def nodes(self) -> int:
        return self[0].nodes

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

    def _ask(self, question: Callable[..., Any], stacks: tuple) -> tuple[list[Any], list[int]]:
        groups: dict[Term, list[int]] = {}
        for index, term in enumerate(self):
            groups.setdefault(term, []).append(index)
        answers = []
        for term, members in groups.items():
            own = stacks if len(groups) == 1 else leafwise(lambda leaf, m=members: leaf[np.array(m)], stacks)
            answers.append(question(term, *own))
        return answers, [index for members in groups.values() for index in members]


@lru_cache(maxsize=64)
def terms_of(settings: Settings) -> Terms:
    kinds = [(size, KINDS[kind]) for size, kind in zip(settings.sizes, settings.kinds, strict=True)]
    nodes = 1 + 4 * max([64, *(size for size, kind in kinds if kind.grows)])
    return Terms(
        kind(
            size=size,
            nodes=nodes,
            degrees=_DEGREES if settings.degree is None else (settings.degree[index],),
            warps=_WARPS if settings.warp is None else (settings.warp[index],),
        )
        for index, (size, kind) in enumerate(kinds)
    )
