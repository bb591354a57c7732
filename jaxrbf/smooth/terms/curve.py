"""A smooth curve."""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import locate, pick, shifted
from jaxrbf.smooth.distribution import Distribution
from jaxrbf.smooth.terms.cosines import cosine_basis, cutoff, demmler_reinsch, error_spectrum, frequencies
from jaxrbf.smooth.terms.likelihood import likeliest
from jaxrbf.smooth.terms.misfit import CHANCE, is_run, shortest_run
from jaxrbf.smooth.terms.term import (
    Axis,
    Density,
    Functions,
    Margin,
    PseudoData,
    PseudoErrors,
    Roughening,
    Smoothness,
    Term,
    even_grid,
    smooth_ranks,
)

_SHORTENED = 0.25  # what is left of a long gap, as a share of the rest of the range
_MARGIN = 1 / 32  # the part of that at each end which is not compressed, so that no row lies where it is
_FEW = 5
_STRETCHES = 16
_NEGLIGIBLE = 20  # a cosine whose penalty is this many times its information is left out
_START_SIZE, _START_CUTOFF, _ROWS_PER_FUNCTION = 8, 4.0, 8
_TESTED = 16  # cosines that the tests need
_CROWDED = 1 / 3  # a side is warped if nine tenths of its rows lie within this share of its range


class Curve(Term):
    """Its nodes are evenly spaced in z: the covariate with long gaps shortened, moved toward its ranks."""

    has_bandwidth = True
    tested = 1
    functions_needed = 8

    def few(self, count: Array) -> Array:
        return backend(count).xp.minimum(_FEW, 0.1 * count)

    def lay_out(self, column: Distribution) -> Axis:
        ops, dtype, warps = backend(column.least), column.least.dtype, len(self.warps)
        xp, rest = ops.xp, ops.xp.where(column.rest > 0, column.rest, 1)
        # Between these edges, stretches of rows alternate with the gaps.
        end = xp.where(column.rest > 0, column.greatest, column.least + 1)
        inner = column.gap_start + _MARGIN * rest, column.gap_end - _MARGIN * rest
        edges = xp.sort(
            xp.concatenate([column.least, *(xp.where(column.long, e, end) for e in inner), end], axis=1)
        )
        lengths = edges - xp.concatenate([column.least, edges[:, :-1]], axis=1)
        kept = xp.where(
            np.arange(edges.shape[1]) % 2, lengths, xp.minimum(lengths, (_SHORTENED - 2 * _MARGIN) * rest)
        )
        shortened, taken = ops.running_sum(kept), ops.running_sum(lengths - kept)
        width, taken = shortened[:, -1:], taken / xp.where(taken[:, -1:] > 0, taken[:, -1:], 1)
        quantiles = locate(edges, column.quantiles).each(shortened / width)

        # These points are close where the rows are, so that the warps can be inverted by interpolation.
        grid = even_grid(self.nodes, width) + 0 * width
        fine = xp.concatenate([grid[:, :1], quantiles, grid[:, -1:]], axis=1)
        fine = xp.sort(xp.concatenate([grid[:, 1::4], fine, (fine[:, 1:] + fine[:, :-1]) / 2], axis=1))

        def by_warp(values: Array) -> Array:
            return xp.repeat(values, warps, axis=0)

        ranks, fine = by_warp(smooth_ranks(fine, quantiles)), by_warp(fine)
        warp = xp.asarray(self.warps * len(edges), dtype)[:, None]
        places = locate(fine + warp * (ranks - fine), by_warp(grid))
        among_edges = locate(by_warp(shortened / width), places.each(fine))
        nodes = xp.concatenate([among_edges.each(by_warp(edges))[:, :-1], by_warp(end)], axis=1)
        tables = nodes, places.each(ranks), among_edges.each(by_warp(taken))
        numbers = warp, by_warp(width), by_warp(column.distinct)
        return Axis(
            *(t.reshape(-1, warps, self.nodes) for t in tables), *(n.reshape(-1, warps) for n in numbers)
        )

    def given(self, span: Float[Array, "terms"]) -> Smoothness:
        first = super().given(span).warp
        return Smoothness(span, first + self.degrees[0], first)

    def size_for(self, smoothness: Smoothness, density: Density) -> Float[Array, "terms"]:
        return _reach(smoothness, _stretches(density))[:, 0] + smoothness.degree.astype(density.dtype)

    def choose(
        self, axis: Axis, data: PseudoData, now: Smoothness, autocorrelation: Array, errors: PseudoErrors
    ) -> tuple[Smoothness, Array]:
        return likeliest(axis, data, now, autocorrelation, errors, self.size, self.degrees, self.periodic)

    def functions(self, axis: Axis, smoothness: Smoothness, density: Density) -> Functions:
        reach = _reach(smoothness, _stretches(density))
        return self._in_use(axis, smoothness, reach, self.size, self.degrees)

    def df(self, axis: Axis, smoothness: Smoothness, density: Density) -> Float[Array, "terms"]:
        """A smoothing spline's, from its eigenvalues (Speckman 1985) at each stretch's density."""
        xp, local = backend(density).xp, _stretches(density)
        frequency = frequencies(np.arange(1, self.size, dtype=density.dtype), 0, self.periodic)
        degree = smoothness.degree.astype(density.dtype)[:, None]
        used = (_reach(smoothness, local) - frequency).clip(0, 1)
        powers = degree * (not self.periodic)
        relative = (frequency + powers / 2) / cutoff(degree, smoothness.span[:, None])
        penalty = xp.minimum(relative, 1e3) ** (2 * degree + 2)
        shrinkage = used[:, None] * local[..., None] / (local[..., None] + penalty[:, None] + 1e-30)
        df = powers[:, 0] + shrinkage.sum(axis=(1, 2)) / _STRETCHES
        return xp.minimum(df, (axis.distinct - 1).astype(df.dtype))

    def stiff(self, axis: Axis, density: Density, count: Array, terms: Array) -> Functions:
        """The gaps' function would meet a few rows beyond a gap wherever they lie, and is then left out."""
        xp, df = backend(density).xp, count / (_ROWS_PER_FUNCTION * terms)
        ends = xp.minimum(
            *backend(density).sums(density * (axis.gaps < 1e-9), density * (axis.gaps > 1 - 1e-9))
        )
        axis = axis._replace(gaps=axis.gaps * (count * ends > self.few(count) + 0.5)[:, None])
        span = cutoff(1, xp.minimum(_START_CUTOFF, df)) + 0 * axis.width
        first = self.given(span).warp
        return self._in_use(axis, Smoothness(span, first + 1, first), _START_SIZE, _START_SIZE, (1,))

    def loose(self, axis: Axis, smoothness: Smoothness, density: Density, by: Roughening) -> Functions:
        """A cycle has no ends, where a curve errs most, and so needs no factor."""
        degree, factor = np.maximum(smoothness.degree, 1), 1 if self.periodic else by.factor
        higher = np.maximum(
            factor * cutoff(degree, smoothness.span) + by.added, np.take(by.least, smoothness.degree)
        )
        smoothness = Smoothness(cutoff(degree, higher), degree, smoothness.warp)
        reach = np.ceil(np.clip(_reach(smoothness, _stretches(density)), _TESTED + 1, density.shape[1] // 2))
        reach *= self.periodic | (axis.distinct[:, None] > 2)
        return self._in_use(axis, smoothness, reach, 2 ** int(np.log2(reach.max() + 3) + 1), (1, 2, 3))

    def runs(self, sides: Float[Array, "terms 3 nodes"]) -> Int[Array, "terms nodes"]:
        ops = backend(sides)
        xp, through = ops.xp, ops.running_sum(sides)
        rows, side = through.sum(axis=1), through[:, 1] - through[:, 2]
        count, before = rows[:, -1:], shifted(rows)
        needed = shortest_run(count, through[:, 1:, -1:].max(axis=1))
        end = xp.minimum(ops.count_up_to(rows, before + needed - 1e-3), self.nodes - 1)
        opens = is_run(pick(side, end) - shifted(side), pick(rows, end) - before, needed)

        def numbered() -> Array:
            inside = ops.running_max(xp.where(opens, end, -1)) >= np.arange(self.nodes)
            return (inside * ops.running_sum((inside & ~shifted(inside)).astype(sides.dtype))).astype("int32")

        return ops.cond(ops.any_of(opens), numbered, lambda: xp.zeros(opens.shape, "int32"))

    def is_coarse(
        self, axis: Axis, smoothness: Smoothness, density: Density, scores: Array, autocorrelation: Array
    ) -> Bool[Array, "terms"]:
        """The bandwidth asks for more cosines, or a fine one stands out in the scores."""
        by_chance = error_spectrum(autocorrelation, axis.distinct, np.arange(self.nodes, dtype=scores.dtype))
        finer = (backend(scores).spectrum(scores) / by_chance.clip(1))[:, self.size // 2 :].max(axis=1)
        wanted = self.size_for(smoothness, density) > self.size
        return (wanted | (finer > np.log(self.nodes / CHANCE) + 2)) & (self.size < axis.distinct)

    def margin_nodes(self, column: Distribution) -> Float[Array, "nodes"]:
        axis = self.lay_out(column)
        low, high = column.quantiles[0, 1], column.quantiles[0, -2]
        crowded = high - low < _CROWDED * axis.width[0, 0]
        return backend(low).xp.where(crowded, axis.nodes[0, -1], axis.nodes[0, 0])

    def margin(self, size: int) -> Margin:
        return Margin(*(part[:size] for part in demmler_reinsch(self.nodes)))

    def _in_use(
        self, axis: Axis, smoothness: Smoothness, reach: Array, size: int, degrees: tuple[int, ...]
    ) -> Functions:
        """The gaps' function replaces the constant. The last cosine fades in, to keep the fit continuous."""
        xp, dtype = backend(axis.nodes).xp, axis.nodes.dtype
        index, degree = np.arange(1, size, dtype=dtype), smoothness.degree.astype(dtype)[:, None]
        tables = xp.asarray(cosine_basis(size, axis.nodes.shape[1], degrees, self.periodic)[:, 1:], dtype)
        frequency = frequencies(index, degree, self.periodic)
        used = xp.where(frequency > 0, (reach - frequency).clip(0, 1), index < axis.distinct[:, None])
        relative = frequency / cutoff(degree, smoothness.span[:, None])
        penalty = xp.where(used > 0, relative, 1) ** (2 * degree + 2)
        functions = tables[xp.maximum(smoothness.degree - degrees[0], 0)] * used[..., None]
        functions = xp.concatenate([axis.gaps[:, None], functions], axis=1)
        return functions, xp.concatenate([0 * degree, penalty], axis=1)


def _stretches(density: Density) -> Float[Array, "terms stretches"]:
    """The density over equal stretches of z, where an even one is 1."""
    nodes = density.shape[1]
    stretch = np.minimum(np.arange(nodes) * _STRETCHES // (nodes - 1), _STRETCHES - 1)
    return density @ (_STRETCHES * np.eye(_STRETCHES, dtype=density.dtype))[stretch]


def _reach(smoothness: Smoothness, stretches: Float[Array, "terms stretches"]) -> Float[Array, "terms 1"]:
    """The first cosine that is negligible even where the rows are densest."""
    degree = smoothness.degree.astype(stretches.dtype)
    multiple = (_NEGLIGIBLE * stretches.max(axis=1)) ** (1 / (2 * degree + 2))
    return (cutoff(degree, smoothness.span) * multiple)[:, None]
