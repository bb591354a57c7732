"""Automatic smoothness: each term takes the candidate with the best marginal likelihood.

A penalty is a normal prior on the curve, so a candidate's score is its penalised sum of squares plus
the log determinant of its system. The data are the pseudo-responses curve + psi / mean psi', whose
errors are near normal whatever the rows' are. The systems depend on x alone and are factored once.
"""

from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxrbf.core.smooth import blend
from jaxrbf.core.smooth.design import Design, bases, is_kind
from jaxrbf.core.smooth.inverses import inverse_root
from jaxrbf.core.smooth.smoothing import WIDE, Smoothing, assemble, gram, product, ridge
from jaxrbf.data.problem import Settings

_WARPS = (0.0, 0.6)
_RATIO = 1.4  # between neighbouring bandwidths
_WIDEST = 1.5
_LEAST_LINEAR = 0.1  # narrower windows, which are the dear ones to score, are left to degree 2
# Costs, in units of -2 log likelihood.
_POWER_COST = 4.0  # of each unpenalised power, which has no prior to charge for it
_WARP_COST = 3.0
_NEGLIGIBLE = 3e-3  # eigenvalues of a smoother below this are left out of its score
_RANKS = (12, 32)  # candidates are factored in groups of these sizes, and one of the basis's


class _Group(NamedTuple):
    roots: np.ndarray  # candidates x size x rank: R with R R' = S
    penalty: np.ndarray  # candidates x rank: 1 - the eigenvalues


class _Ladder(NamedTuple):
    share: np.ndarray
    degree: np.ndarray
    smoother: np.ndarray
    cost: np.ndarray
    groups: list[_Group]


@cache
def _ladder(size: int, degrees: tuple[int, ...] | None) -> _Ladder:
    pairs = [(WIDE, 0)] if degrees is None else []
    for degree in (1, 2) if degrees is None else degrees:
        least = blend.finest(size, degree)
        if degrees is None and degree == 1:
            least = _LEAST_LINEAR
        pairs += [(WIDE, degree)] + [
            (np.exp(h), degree) for h in np.arange(*np.log([least, _WIDEST, _RATIO]))
        ]
    smoothers = np.array([blend.smoother(np.float64(h), degree, size, np) for h, degree in pairs])
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(smoothers))
    values = np.clip(values, 0, 1)
    ranks = np.array([*_RANKS[size > 64 :], size])  # a large fit gains more from less code to compile
    rank = ranks[np.searchsorted(ranks, np.sum(values > _NEGLIGIBLE, axis=1))]
    share, degree = np.array(pairs).T
    penalty = np.where(np.arange(size) <= degree[:, None] + 1, 0, np.maximum(1 - values, 1e-14))
    prior = np.log(np.where((penalty > 0) & (np.arange(size) < rank[:, None]), penalty, 1)).sum(axis=1)
    # The last part settles exact ties, as under a binary covariate, for the wider bandwidth.
    cost = _POWER_COST * degree - prior - 1e-3 * np.log(share)
    roots = vectors * np.sqrt(values)[:, None, :]
    groups = [_Group(roots[rank == r, :, :r], penalty[rank == r, :r]) for r in np.unique(rank)]
    order = np.argsort(rank, kind="stable")
    return _Ladder(share[order], degree[order].astype(np.int32), smoothers[order], cost[order], groups)


class Selector:
    """A choice is one index per term into its warps x candidates."""

    def __init__(self, design: Design, settings: Settings) -> None:
        self.design, self.settings = design, settings
        dtype, terms = design.density.dtype, len(settings.kinds)
        degrees = None if settings.degree is None else tuple(sorted({0, *settings.degree}))
        self.ladder = ladder = _ladder(settings.resolution, degrees)
        warps = np.tile(_WARPS, (terms, 1)) if settings.warp is None else np.array(settings.warp)[:, None]
        self.warps = jnp.asarray(warps, dtype)
        self.functions = jax.vmap(lambda warp: bases(design, warp, settings), 1, 1)(self.warps)

        self.grams = grams = gram(self.functions, design.density[:, None])
        self.groups = [_Group(*(part.astype(dtype) for part in group)) for group in ladder.groups]
        self.factors = []
        for roots, penalty in self.groups:
            system = jnp.einsum("cir,twicq->twcrq", roots, jnp.einsum("twij,cjq->twicq", grams, roots))
            system += jnp.eye(penalty.shape[1], dtype=dtype) * (penalty + ridge(system))[:, None]
            self.factors.append(inverse_root(system))
        logs = [-2 * jnp.log(jnp.diagonal(factor, axis1=3, axis2=4)).sum(axis=3) for factor in self.factors]
        cost = (ladder.cost + _WARP_COST * np.arange(warps.shape[1])[:, None]).astype(dtype)

        most = design.axes.distinct[:, None] - 1
        allowed = ladder.degree <= most
        if settings.degree is not None:
            wanted = np.array(settings.degree)[:, None]
            allowed = ladder.degree == jnp.where(wanted <= most, wanted, 0)
        self.cost = jnp.where(allowed[:, None], jnp.concatenate(logs, axis=2) + cost, jnp.inf)

    def choose(
        self,
        curves: Float[Array, "terms nodes"],
        pull: Float[Array, "terms nodes"],
        variance: Float[Array, ""],
        may_flatten: Bool[Array, ""],
    ) -> Int[Array, "terms"]:
        """`pull` is density x (pseudo-response - curve), and `variance` that of a mean of all of them.

        A term is scored with the others held fixed. Once flat, it would stay so while a correlated one stood
        in for it, so none may be flattened until all have been fitted together.
        """
        density = self.design.density
        target = product("twns,tn->tws", self.functions, density * curves + pull)
        coefficients, penalties = [], []
        for (roots, penalty), factor in zip(self.groups, self.factors, strict=True):
            whitened = product("twcqr,twcr->twcq", factor, jnp.einsum("csr,tws->twcr", roots, target))
            solved = product("twcq,twcqr->twcr", whitened, factor)
            coefficients.append(jnp.einsum("csr,twcr->twcs", roots, solved))
            penalties.append(jnp.sum(penalty * solved**2, axis=3))
        # Sums of squares would cancel in float32. So one candidate's is taken from the present curve, and
        # the others' from that candidate, which is among the most flexible.
        fits = jnp.concatenate(coefficients, axis=2)
        reference = fits[:, :, -self.groups[-1].roots.shape[0]]
        away = product("twns,tws->twn", self.functions, reference) - curves[:, None]
        left = density[:, None] * away - pull[:, None]
        moves = fits - reference[:, :, None]
        slope = moves @ self.grams + 2 * product("twns,twn->tws", self.functions, left)[:, :, None]
        squares = jnp.sum(away * (left - pull[:, None]), axis=2, keepdims=True) + jnp.sum(
            moves * slope, axis=3
        )
        scores = (squares + jnp.concatenate(penalties, axis=2)) / variance + self.cost
        early_flat = ~may_flatten & (self.ladder.degree == 0) & (self.settings.degree is None)
        scores = jnp.where(jnp.isnan(scores) | early_flat, jnp.inf, scores)
        smooth = is_kind(self.settings, "smooth")
        return (jnp.argmin(scores.reshape(len(scores), -1), axis=1) * smooth).astype(jnp.int32)

    def smoothing(self, choice: Int[Array, "terms"]) -> Smoothing:
        warp, candidate = jnp.divmod(choice, len(self.ladder.share))
        term, dtype = jnp.arange(len(choice)), self.warps.dtype
        return assemble(
            share=jnp.asarray(self.ladder.share, dtype)[candidate],
            degree=jnp.asarray(self.ladder.degree)[candidate],
            warp=self.warps[term, warp],
            functions=self.functions[term, warp],
            density=self.design.density,
            grams=self.grams[term, warp],
            smoother=jnp.asarray(self.ladder.smoother, dtype)[candidate],
            settings=self.settings,
        )

    def blank(self) -> Smoothing:
        """All zeros, for the time before the first choice."""
        per_term, square = jnp.zeros_like(self.warps[:, 0]), jnp.zeros_like(self.grams[:, 0])
        functions = jnp.zeros_like(self.functions[:, 0])
        return Smoothing(
            per_term, per_term.astype(jnp.int32), per_term, functions, square, square, square[:, 0], per_term
        )
