"""The marginal likelihood of a curve's candidates for its smoothness, with the other terms held fixed.

A Cholesky factor makes a candidate's functions orthonormal over the rows, from smooth to rough. Their scores
are taken as independent, each with the variance that the penalty, read as a prior, gives it. So one
factorisation for each degree and warp serves every bandwidth.
"""

from functools import lru_cache, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrbf.runtime.backends import Array, backend
from jaxrbf.smooth.algebra.interpolation import pick, shifted
from jaxrbf.smooth.terms.cosines import cosine_basis, cosine_products, cutoff, error_spectrum, frequencies
from jaxrbf.smooth.terms.term import WIDE, Axis, PseudoData, PseudoErrors, Smoothness

_RATIO = 1.12  # of neighbouring cutoffs
_POWER_COST, _WARP_COST = 4.0, 3.0  # in -2 log likelihood: no prior charges for these


class _Ladder(NamedTuple):
    functions: Float[np.ndarray, "degrees size nodes"]
    priors: Float[np.ndarray, "degrees 1 size-1"]  # of the functions after the constant, at cutoff 1
    gains: Float[np.ndarray, "degrees cutoffs 1"]  # by which a cutoff multiplies them
    charges: Float[np.ndarray, "warps degrees 1"]
    candidates: Smoothness  # the flat one, and then warps x degrees x cutoffs


@lru_cache(maxsize=16)
def _ladder(
    size: int, nodes: int, degrees: tuple[int, ...], warps: int, periodic: bool, dtype: Any
) -> _Ladder:
    degree = np.array(degrees)[:, None, None]
    frequency, power = frequencies(np.arange(1, size), degree, periodic), 2.0 * degree + 2
    cutoffs = np.append(0, 0.5 * _RATIO ** np.arange(np.log(3 * size) / np.log(_RATIO)))[:, None]
    warp = np.arange(warps)[:, None, None, None]
    grid = np.broadcast_arrays(np.minimum(cutoff(degree, cutoffs + 1e-9), WIDE), degree, warp)
    parts = (
        cosine_basis(size, nodes, degrees, periodic),
        (frequency > 0) * np.maximum(frequency, 1) ** -power,
        cutoffs**power,
    )
    functions, priors, gains = (part.astype(dtype) for part in parts)
    charges = (_POWER_COST * (not periodic) * degree + _WARP_COST * warp)[..., 0].astype(dtype)
    candidates = (
        np.append(a, b).astype(c) for a, b, c in zip((WIDE, 0, 0), grid, (dtype, "i4", "i4"), strict=True)
    )
    return _Ladder(functions, priors, gains, charges, Smoothness(*candidates))


def likeliest(
    axis: Axis,
    data: PseudoData,
    now: Smoothness,
    autocorrelation: Array,
    errors: PseudoErrors,
    size: int,
    degrees: tuple[int, ...],
    periodic: bool,
) -> tuple[Smoothness, Float[Array, "terms"]]:
    """The best candidates, and by how much each lowers -2 log likelihood."""
    xp, dtype, (terms, warps, nodes) = backend(data.response).xp, data.response.dtype, data.response.shape
    ladder, (variance, curvature, count) = _ladder(size, nodes, degrees, warps, periodic, dtype), errors

    def after_flat(flat: Array, others: Array) -> Float[Array, "terms candidates"]:
        return xp.concatenate([flat[:, None], others.reshape(terms, -1)], axis=1)

    factor = _factor(ladder, axis.gaps, data, degrees, periodic)
    # Terms x warps x degrees x 1 x functions, less the function of the gaps and the constant, which all have.
    squares, is_cosine = factor[..., -1:, 2:-1] ** 2 / variance, ladder.priors > 0
    spread = 1 + ladder.gains * (curvature * ladder.priors @ factor[..., 2:-1, 2:-1] ** 2 * is_cosine)
    explained = squares.sum(axis=-1)
    most = explained.max(axis=(1, 2), keepdims=True) * (1 - 1e3 * xp.finfo(dtype).eps)  # beyond rounding
    missed = xp.maximum(most - explained, 0)
    by_chance = error_spectrum(autocorrelation, axis.distinct[:, 0], np.arange(1, size, dtype=dtype))
    by_chance = by_chance[:, None, None, None]
    squares, missed = squares / by_chance, missed / by_chance[..., -1]
    flat = missed[:, 0, 0, 0] + squares[:, 0, 0, 0].sum(axis=-1)
    misfit = after_flat(flat, missed + (1 / spread @ (squares * is_cosine).mT)[..., 0])
    cost = after_flat(0 * flat, ladder.charges + xp.log(spread).sum(axis=-1))

    # A candidate that fits far better would also lower the variance, if there are rows enough to tell.
    candidates, distinct = ladder.candidates, axis.distinct[:, :1]
    present = reduce(and_, (every == part[:, None] for every, part in zip(candidates, now, strict=True)))
    index = present.argmax(axis=1, keepdims=True)
    known, rise = pick(present, index), (misfit - pick(misfit, index)) / count
    profiled = xp.minimum(rise, xp.log(xp.maximum(1 + rise, (size / count) ** 2)))
    allowed = periodic | (candidates.degree < distinct)
    # A degree that was asked for gives way only to too few values. Two values keep their difference.
    allowed &= (
        (np.arange(len(candidates.degree)) > 0)
        | (distinct <= degrees[0])
        | ((distinct != 2) & (len(degrees) > 1))
    )
    loss = xp.where(allowed, cost + count * xp.where(known, profiled, rise), xp.inf)
    best = loss.argmin(axis=1)
    gain = xp.where(known, pick(loss, index) - pick(loss, best[:, None]), xp.inf)
    span, degree, warp = (xp.asarray(part)[best] for part in candidates)
    span += 0 * flat  # a factorisation that failed must show, as NaN
    return Smoothness(span, degree, warp), gain[:, 0]


def _factor(
    ladder: _Ladder, gaps: Array, data: PseudoData, degrees: tuple[int, ...], periodic: bool
) -> Array:
    """Of the Gram matrix of the gaps' function, the others and the response. Its last row is the scores."""
    ops, functions = backend(gaps), ladder.functions
    xp, eps, size = ops.xp, np.finfo(functions.dtype).eps, functions.shape[1]
    lead = size if periodic else max(degrees) + 1
    if periodic:
        rest = xp.zeros((*gaps.shape[:2], len(degrees), 0, 0), functions.dtype)
    else:
        rest = cosine_products(data.diagonal, data.beside, size, degrees)

    def by_degree(table: Array) -> Float[Array, "terms warps degrees 1 nodes"]:
        return xp.broadcast_to(table[:, :, None, None], (*rest.shape[:3], 1, table.shape[-1]))

    # The rest is cosines only. The functions before them, and the response, take plain products.
    diagonal, beside, response, gaps = map(by_degree, (*data, gaps))
    first = xp.concatenate(
        [gaps, xp.broadcast_to(functions[:, :lead], (*rest.shape[:3], lead, gaps.shape[-1]))], axis=3
    )
    weighted = diagonal * first + shifted(beside * first) + beside * xp.roll(first, -1, axis=-1)
    weighted = xp.concatenate([weighted, response], axis=3)
    corner, edge = weighted @ first.mT, weighted @ functions[:, lead:].mT
    last = xp.full_like(corner[..., :1, :1], np.finfo(functions.dtype).max / 4)
    rows = (
        (corner[..., :-1, :], edge[..., :-1, :], corner[..., -1:, :].mT),
        (edge[..., :-1, :].mT, rest, edge[..., -1:, :].mT),
        (corner[..., -1:, :], edge[..., -1:, :], last),
    )
    matrix = xp.concatenate([xp.concatenate(row, axis=-1) for row in rows], axis=-2)
    return ops.cholesky(matrix + 100 * eps * np.eye(size + 2, dtype=functions.dtype))
