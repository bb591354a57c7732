"""The penalised system of all terms together. The levels of large factors are eliminated from it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.runtime.backends import Array, backend, leafwise, ridge
from jaxrbf.smooth.absorbed import Absorbed, Levels
from jaxrbf.smooth.joint import Joint
from jaxrbf.smooth.tables import Places


class System(NamedTuple):
    inverse: Float[Array, "dense dense"]  # the dense corner of the whole inverse
    absorbed: Absorbed | None = None
    loadings: Any = None  # levels x dense: how much of each function the levels take up

    @classmethod
    def blank(cls, joint: Joint, cells: tuple, like: Float[Array, "rows"]) -> "System":
        """Zeros in its shape, for the state of a compiled loop."""
        xp, (codes, sizes) = backend(like).xp, _levels(joint, cells)
        inverse = xp.zeros((joint.dense,) * 2, like.dtype)
        if not codes or xp is np:
            return cls(inverse)
        levels = Levels.of(codes, sizes, 0 * like)
        return cls(inverse, Absorbed(levels, levels.own, levels.own), xp.outer(levels.own, inverse[0]))

    def solve(self, sides: Float[Array, "size *columns"], roughly: bool = False) -> Array:
        if self.absorbed is None:
            return self.inverse @ sides
        dense, levels = sides[: len(self.inverse)], sides[len(self.inverse) :]
        dense = self.inverse @ (dense - self.loadings.T @ levels)
        levels = self.absorbed.solve(levels.reshape(len(levels), -1), roughly).reshape(levels.shape)
        return backend(dense).xp.concatenate([dense, levels - self.loadings @ dense])

    def passed(self, penalty: Float[Array, "size"], held: Array | None = None) -> Float[Array, "size"]:
        """Each coefficient's degrees of freedom."""
        xp, size = backend(self.inverse).xp, len(self.inverse)
        passed = 1 - penalty[:size] * xp.diagonal(self.inverse)
        if held is not None:
            passed -= xp.pad(
                (held * self.inverse[: len(held), : len(held)]).sum(axis=1), (0, size - len(held))
            )
        if (own := self.absorbed) is None:
            return passed
        through_dense = (self.loadings @ self.inverse * self.loadings).sum(axis=1)
        return xp.concatenate([passed, own.information * own.variances - own.penalty * through_dense])


class Normal(NamedTuple):
    """The normal equations, with no penalty."""

    gram: Float[Array, "dense dense"]
    target: Float[Array, "size"]
    levels: Levels | None = None
    cross: Any = None  # levels x dense

    def times(self, coefficients: Float[Array, "size"]) -> Float[Array, "size"]:
        if self.levels is None:
            return self.gram @ coefficients
        dense, levels = coefficients[: len(self.gram)], coefficients[len(self.gram) :]
        own = self.levels.times(levels[:, None])[:, 0]
        return backend(dense).xp.concatenate(
            [self.gram @ dense + levels @ self.cross, self.cross @ dense + own]
        )

    def solver(self, penalty: Float[Array, "size"], held: Array | None = None) -> System:
        ops, size = backend(self.gram), len(self.gram)
        matrix = with_penalty(self.gram, penalty[:size])
        if held is not None:
            matrix += ops.xp.pad(with_penalty(held, 0), (0, size - len(held)))
        if self.levels is None:
            return System(ops.inverse(matrix))
        absorbed = self.levels.penalised(penalty[size:])
        loadings = absorbed.solve(self.cross)
        return System(ops.inverse(matrix - absorbed.taken(self.cross, loadings)), absorbed, loadings)


class Design:
    """The dense functions at some rows. Many are taken a part at a time."""

    def __init__(self, joint: Joint, places: Places, cells: tuple) -> None:
        self.codes, self.sizes = _levels(joint, cells)

        def matrix(pick: Callable[[Array], Array]) -> Float[Array, "dense rows"]:
            return joint.design(*leafwise(pick, (places, cells)))

        self._parts = backend(places.share).Parts(matrix, places.share.shape[1], joint.dense)

    def normal(self, weight: Float[Array, "rows"], values: Float[Array, "rows"]) -> Normal:
        """Of the weighted fit to these values."""
        ops = backend(weight)

        def sums(matrix: Array, pick: Callable[[Array], Array], used: Array) -> tuple[Array, ...]:
            own = pick(weight) * used
            return ops.gram(matrix, own), matrix @ (own * pick(values)), *self._by_level(matrix, pick, own)

        gram, target, *cross = self._parts.total(sums)
        if not cross:
            return Normal(gram, target)
        levels = Levels.of(self.codes, self.sizes, weight)
        own = ops.bin_sums(levels.codes, [weight * values], len(levels.own))[0]
        return Normal(gram, ops.xp.concatenate([target, own]), levels, ops.xp.concatenate(cross))

    def products(self, weight: Array, others: Callable[[Callable], Array]) -> tuple[Array, Array]:
        """The weighted products of more functions, `others(pick)`, with these and with themselves."""

        def sums(matrix: Array, pick: Callable[[Array], Array], used: Array) -> tuple[Array, ...]:
            own, scale = others(pick), pick(weight) * used
            return backend(own).gram(own, scale), matrix @ (own * scale).T, *self._by_level(own, pick, scale)

        among, *cross = self._parts.total(sums)
        return backend(among).xp.concatenate(cross), among

    def doubt(self, system: System) -> Float[Array, "rows"]:
        """b' H^-1 b for each row's functions b: the variance of the fit there."""
        xp, absorbed = backend(system.inverse).xp, system.absorbed

        def dense(matrix: Array, pick: Callable[[Array], Array], used: Array) -> Array:
            for code in () if absorbed is None else absorbed.levels.codes:
                matrix = matrix - system.loadings[pick(code)].T
            return xp.ones(len(matrix), matrix.dtype) @ (matrix * (system.inverse @ matrix))

        return self._parts.joined(dense) + (0 if absorbed is None else absorbed.doubt())

    def _by_level(self, matrix: Array, pick: Callable[[Array], Array], scale: Array) -> list[Array]:
        sums = backend(matrix).group_sums
        return [
            sums(pick(code), matrix, scale, size) for code, size in zip(self.codes, self.sizes, strict=True)
        ]


def _levels(joint: Joint, cells: tuple) -> tuple[list[Array], list[int]]:
    """The rows' codes in each factor with a grid, and its number of levels."""
    found = [
        (own.code, patch.size) for own, patch in zip(cells, joint.patches, strict=True) if not patch.sides
    ]
    return [code for code, _ in found], [size for _, size in found]


def penalised_gram(
    design: Float[Array, "size rows"], weight: Float[Array, "*fits rows"], penalty: Float[Array, "*fits size"]
) -> Float[Array, "*fits size size"]:
    """For weights that add up to about 1."""
    return with_penalty(backend(design).gram(design, weight), penalty)


def with_penalty(gram: Float[Array, "*fits size size"], penalty: Any) -> Float[Array, "*fits size size"]:
    """And with a ridge, which steers a fit's steps but not where they end."""
    xp = backend(gram).xp
    least = ridge(gram.dtype) * (xp.diagonal(gram, axis1=-2, axis2=-1) + 1e-4)
    return gram + (penalty + least)[..., None] * xp.eye(gram.shape[-1], dtype=gram.dtype)
