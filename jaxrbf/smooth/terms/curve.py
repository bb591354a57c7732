"""A smooth curve: a polynomial of the term's degree d, plus waves cos(k pi z - d pi / 2).

The waves' derivatives of order d + 1 are orthogonal, so the integral of that derivative's square is a
diagonal penalty. It is (k / cutoff)^(2d + 2) for wave k, which makes `cutoff` the wave that is halved.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.tables import interpolate, shifted
from jaxrbf.smooth.terms.term import WIDE, Axis, Functions, Shape, Tally, Term, smooth_ranks

_SHORTENED = 0.25  # what is left of a long gap, as a share of the rest of the range
_FEW = 5
_STRETCHES = 16
_NEGLIGIBLE = 20  # a wave whose penalty is this many times its information is left out
_LADDER = 1.12  # the ratio of neighbouring cutoffs
_POWER_COST, _WARP_COST = 4.0, 3.0  # in -2 log likelihood: no prior charges for these
_START_SIZE, _START_CUTOFF = 9, 4.0
_LOOSER, _LOOSEST, _TESTED = 0.7, 0.6, 16
_CHANCE = 1e-3  # that noise passes for a run, or for a wave
_RUN_ROWS, _AGREEING = 5, 0.85
_TAPER, _ATTACHED = 0.65, 4.5


def _cutoff(degree: Any, share: Any) -> Any:
    """Matched to the local polynomial with a biweight kernel of this half-width. It is its own inverse."""
    return (0.7 + 0.41 * degree) / share


@lru_cache(maxsize=32)
def _functions(size: int, nodes: int, degrees: tuple[int, ...]) -> np.ndarray:
    """Degrees x size x nodes, each with mean square 1. Function 0 is left for the excess."""
    z, tables = np.linspace(0, 1, nodes), []
    for degree in degrees:
        powers = np.polynomial.legendre.legvander(2 * z - 1, degree) * np.sqrt(1 + 2 * np.arange(degree + 1))
        waves = np.sqrt(2) * np.cos(np.pi * (np.arange(1, size - degree)[:, None] * z - degree / 2))
        tables.append(np.vstack([0 * z, powers.T[1:], waves]))
    return np.array(tables)


def _stretches(density: Float[Array, "nodes"]) -> Float[Array, "stretches"]:
    """The density over equal stretches of z, where an even one is 1."""
    return _STRETCHES * (
        density[:-1] + (np.arange(len(density) - 1) == len(density) - 2) * density[-1]
    ).reshape(_STRETCHES, -1).sum(axis=1)


class Curve(Term):
    """Its nodes are evenly spaced in z: the covariate with long gaps shortened, moved toward its ranks."""

    grows = True

    def few(self, count: Array) -> Array:
        return backend(count).xp.minimum(_FEW, 0.1 * count)

    def lay_out(self, column: Distribution, supported: Float[Array, "2"]) -> Axis:
        xp, dtype = backend(supported).xp, supported.dtype
        # Stretches of rows alternate with the gaps. A margin keeps every row out of an interval with a gap.
        rest = xp.where(column.rest > 0, column.rest, 1)
        end = xp.where(column.rest > 0, column.greatest, column.least + 1)
        inner = xp.where(
            column.long, xp.stack([column.gap_start + rest / 32, column.gap_end - rest / 32]), end
        )
        edges = xp.sort(xp.concatenate([column.least[None], inner.ravel(), end[None]]))
        lengths = edges[1:] - edges[:-1]
        kept = xp.where(
            np.arange(len(lengths)) % 2, xp.minimum(lengths, (_SHORTENED - 1 / 16) * rest), lengths
        )
        marks, taken = xp.cumsum(
            xp.concatenate([xp.zeros((2, 1), dtype), xp.stack([kept, lengths - kept])], 1), 1
        )
        width = marks[-1]
        quantiles = interpolate(edges, marks / width, column.quantiles)

        grid = xp.asarray(np.linspace(0, 1, self.nodes), dtype)
        # Fine where the rows are, so that the ranks can be inverted by interpolation.
        fine = xp.concatenate([grid[:1], quantiles, grid[-1:]])
        fine = xp.sort(xp.concatenate([grid[1:-1:2], fine, (fine[1:] + fine[:-1]) / 2]))
        ranks = smooth_ranks(fine, quantiles)

        def under(warp: Array) -> Axis:
            even, rank = interpolate(fine + warp * (ranks - fine), xp.stack([fine, ranks]), grid)
            nodes, excess = interpolate(marks / width, xp.stack([edges, taken]), even)
            nodes = xp.concatenate([nodes[:-1], end[None]])
            return Axis(
                nodes, rank, excess / xp.where(taken[-1] > 0, taken[-1], 1), warp, width, column.distinct
            )

        return backend(grid).vmap(under, xp.asarray(self.warps, dtype))

    def given(self, share: Array) -> Shape:
        return (
            super()
            .given(share)
            ._replace(share=share, degree=backend(share).xp.asarray(self.degrees[0], "int32"))
        )

    def functions(self, axis: Axis, shape: Shape, density: Float[Array, "nodes"]) -> Functions:
        return self._waves(axis, shape, self._reach(shape, density), self.size, self.degrees)

    def freedom(self, axis: Axis, shape: Shape, density: Array) -> Float[Array, ""]:
        """A smoothing spline's, from its eigenvalues (Speckman 1985) at each stretch's density."""
        xp, degree, local = backend(density).xp, shape.degree.astype(density.dtype), _stretches(density)
        wave = xp.arange(1, self.size, dtype=density.dtype)
        used = (self._reach(shape, density) - wave).clip(0, 1)
        penalty = xp.minimum((wave + degree / 2) / _cutoff(degree, shape.share), 1e3) ** (2 * degree + 2)
        passed = (used * local[:, None] / (local[:, None] + penalty + 1e-30)).sum() / len(local)
        return xp.minimum(degree + passed, (axis.distinct - 1).astype(density.dtype))

    def stiff(self, axis: Axis, density: Array, freedom: Array) -> Functions:
        xp = backend(density).xp
        shape = Shape(_cutoff(1, xp.minimum(_START_CUTOFF, freedom)), xp.asarray(1), 0)
        return self._waves(axis, shape, _START_SIZE, _START_SIZE, (1,))

    def loose(self, axis: Axis, shape: Shape, density: Array) -> Functions:
        """The bandwidth was itself estimated, so bands allow for a rougher curve than the fit."""
        shape = Shape(np.minimum(_LOOSER * shape.share, _LOOSEST), np.maximum(shape.degree, 1), shape.warp)
        size = min(int(max(_TESTED, 1.5 * self._reach(shape, density))) + 4, len(density) // 2)
        return self._waves(axis, shape, size, size, (int(shape.degree),))

    def choose(
        self, axis: Axis, tally: Tally, now: Shape, variance: Array, pull: Array, count: Array
    ) -> tuple[Shape, Array]:
        """`variance` is that of a mean of all pseudo-responses, and `pull` their weight against a penalty.

        A Cholesky factor makes the functions orthonormal over the rows, from smooth to rough. The scores of
        those are taken as independent, each with the variance that the penalty, read as a prior, gives it.
        """
        ops = backend(variance)
        xp, dtype, degrees = ops.xp, variance.dtype, np.array(self.degrees)
        size = self.size + 1  # with a constant in front
        column, tables = np.arange(size)[:, None], _functions(self.size, self.nodes, self.degrees)
        tables = np.concatenate([np.ones_like(tables[:, :1]), tables], axis=1).astype(dtype)
        tables = xp.where(column == 1, axis.excess[:, None, None], tables)  # warps x degrees x size x nodes
        half = tables * (tally.diagonal / 2)[:, None, None] + shifted(tables * tally.beside[:, None, None])
        gram = half @ tables.mT
        target = tables @ tally.response[:, None, :, None]
        # A border of the targets leaves the scores in the factor's last row.
        corner = 1 + 2 * (tally.response**2 / xp.maximum(tally.diagonal, 1e-9)).sum() * xp.ones_like(
            target[..., :1, :]
        )
        eps = xp.finfo(dtype).eps
        gram = gram + gram.mT + 100 * eps * xp.eye(size, dtype=dtype)
        factor = ops.cholesky(xp.block([[gram, target], [target.mT, 1e6 * corner]]))
        squares = factor[..., -1, 2:-1] ** 2 / variance

        wave = np.arange(2, size) - 1 - degrees[:, None]
        power = 2.0 * degrees[:, None] + 2
        prior = ((wave > 0) * np.maximum(wave, 1) ** -power).astype(dtype)
        cutoffs = np.r_[0, 0.5 * _LADDER ** np.arange(np.log(3 * self.size) / np.log(_LADDER))]
        signal = pull * (prior[..., None] * factor[..., 2:-1, 2:-1] ** 2).sum(axis=-2)
        spread = 1 + (cutoffs**power).astype(dtype)[..., None] * signal[..., None, :]
        waves = (wave > 0)[:, None]
        explained = squares.sum(axis=-1) + (factor[..., -1, :2] ** 2).sum(axis=-1) / variance
        missed = xp.maximum(explained.max() * (1 - 1e3 * eps) - explained, 0)
        misfit = (waves * squares[..., None, :] / spread).sum(axis=-1) + missed[..., None]
        misfit = xp.concatenate([(missed[0, 0] + squares[0, 0].sum())[None], misfit.ravel()])
        charges = (_POWER_COST * degrees + _WARP_COST * np.arange(len(axis.nodes))[:, None]).astype(dtype)
        cost = (waves * xp.log(spread)).sum(axis=-1) + xp.where(degrees < axis.distinct[0], charges, xp.inf)[
            ..., None
        ]
        may_flatten = (len(degrees) > 1) | (axis.distinct[0] <= degrees[0])
        cost = xp.concatenate([xp.where(may_flatten, 0 * variance, xp.inf)[None], cost.ravel()])
        warp, degree, cutoff = (
            a.ravel() for a in np.meshgrid(range(len(axis.nodes)), degrees, cutoffs, indexing="ij")
        )
        share = np.minimum(_cutoff(degree, cutoff + 1e-9), WIDE)
        shapes = (
            np.r_[WIDE, share].astype(dtype),
            *(np.r_[0, part].astype(np.int32) for part in (degree, warp)),
        )
        present = (shapes[0] == now.share) & (shapes[1] == now.degree) & (shapes[2] == now.warp)
        # A candidate that fits far better would also lower the variance, if there are rows enough to tell.
        rise = (misfit - misfit[present.argmax()]) / count
        profiled = xp.minimum(rise, xp.log(xp.maximum(1 + rise, (self.size / count) ** 2)))
        loss = cost + count * xp.where(present.any(), profiled, rise)
        best = loss.argmin()
        return Shape(*(xp.asarray(part)[best] for part in shapes)), xp.where(
            present, loss, xp.inf
        ).min() - loss[best]

    def runs(self, sides: Float[Array, "3 nodes"]) -> Int[Array, "nodes"]:
        ops, node = backend(sides), np.arange(self.nodes)
        xp, through = ops.xp, ops.running_sum(sides)
        rows, side = through.sum(axis=0), through[1] - through[2]
        count, before = rows[-1], shifted(rows)
        one_sided = (through[1:, -1].max() / count).clip(1e-6, 0.9)
        needed = xp.maximum(xp.log(_CHANCE / count) / xp.log(one_sided), _RUN_ROWS)
        end = xp.minimum(ops.count_up_to(rows, before + needed - 1e-3), self.nodes - 1)
        opens = abs(side[end] - shifted(side)) > _AGREEING * xp.maximum(rows[end] - before, needed)

        def numbered() -> Array:
            inside = xp.maximum.accumulate(xp.where(opens, end, -1)) >= node
            return (inside * xp.cumsum(inside & ~shifted(inside))).astype(xp.int32)

        return ops.cond(opens.any(), numbered, lambda: xp.zeros(self.nodes, xp.int32))

    def is_feature(self, low: Float[Array, "runs"], high: Float[Array, "runs"]) -> Bool[Array, "runs"]:
        """A peak or a steep end rises through residuals of every size. A bad batch jumps to its level."""
        return (low < _TAPER * high) | (low < _ATTACHED)

    def is_coarse(self, axis: Axis, shape: Shape, density: Array, scores: Float[Array, "nodes"]) -> Array:
        waves = self.size - 1 - shape.degree
        finer = backend(scores).spectrum(scores) * (np.arange(self.nodes) > self.size // 2)
        wanted = (self._reach(shape, density) > waves + 1) | (finer.max() > np.log(self.nodes / _CHANCE) + 2)
        return wanted & (self.size < axis.distinct)

    def _reach(self, shape: Shape, density: Array) -> Array:
        """The first wave that is negligible even where the rows are densest."""
        degree = shape.degree.astype(density.dtype)
        return _cutoff(degree, shape.share) * (_NEGLIGIBLE * _stretches(density).max()) ** (
            1 / (2 * degree + 2)
        )

    def _waves(
        self, axis: Axis, shape: Shape, reach: Array, size: int, degrees: tuple[int, ...]
    ) -> Functions:
        """The last wave fades in with `reach`, so that a fit is continuous in its bandwidth."""
        xp, dtype = backend(axis.nodes).xp, axis.nodes.dtype
        index, degree = xp.arange(size, dtype=dtype), shape.degree.astype(dtype)
        tables = xp.asarray(_functions(size, len(axis.nodes), degrees), dtype)
        table = tables[xp.maximum(shape.degree - degrees[0], 0)]
        wave = xp.maximum(index - degree, 0)
        used = xp.where(wave > 0, (reach - wave).clip(0, 1), index < axis.distinct)
        penalty = xp.where(used > 0, wave / _cutoff(degree, shape.share), 1) ** (2 * degree + 2)
        return xp.where(index[:, None] == 0, axis.excess, table * used[:, None]), penalty
