"""Drives the core's search for an S-estimate: the order of the rows, the sample to search, the starts."""

from functools import cache
from itertools import pairwise

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxrbf.companions.multivariate.moments import BLOCK, WILD, Data
from jaxrbf.companions.multivariate.s_estimates import BATCH, Candidate, Criterion, SModel, descend, search
from jaxrbf.companions.multivariate.standardised import pad, padded_size
from jaxrbf.runtime.compiled import compiled
from jaxrbf.runtime.mapping import on_cpu

_BATCHES = 50
DEVICE_VALUES = 2**26  # of x, times the starts that an accelerator takes side by side
_ROWS_PER_PARAMETER = 20
_HIGH_LEVERAGE = 0.2  # as for a level of a factor that has five rows


def search_order(*columns: Float[np.ndarray, "rows"]) -> Int[np.ndarray, "rows"]:
    """A shuffle that depends on the rows' values, and not on the order in which they came."""
    order = np.argsort(columns[0])
    if np.any(columns[0][order[1:]] == columns[0][order[:-1]]):
        order = np.lexsort(columns[::-1])
    return np.random.default_rng(0).permutation(order)


def s_estimate(model: SModel, data: Data, criterion: Criterion, searches: bool = True) -> Candidate:
    """The rows must be in `search_order`. Long data are searched on a sample, and finished on all rows.

    Unless it `searches`, it only descends from the model's origin.
    """
    size = len(data.x) + model.adds_constant
    sample_size = padded_size(max(BLOCK, _ROWS_PER_PARAMETER * size))
    sample = data if len(data.count) <= sample_size else _sample(model, data, sample_size)
    draws = _draws(size)
    if not on_cpu():  # fewer and wider batches
        most = max(DEVICE_VALUES // (BATCH * sample.x.size), 1)
        draws = draws.reshape(_fewest_equal_groups(_BATCHES, most), -1, size)
    found = compiled(search, sample, criterion, _guesses(sample), draws, len(draws) * searches, model=model)
    best = separate(jax.device_get(found))
    if sample is data:
        return best[0]

    data = jax.device_put(data)
    finalists = [best[0], *(worse for one, worse in pairwise(best) if worse.scale > (1 + 1e-7) * one.scale)]
    trial = criterion._replace(max_steps=3)
    tried = (continued(model, data, trial, finalist) for finalist in finalists)
    winner = min(tried, key=lambda candidate: float(candidate.badness(criterion.floor)))
    return continued(model, data, criterion, winner)


def _fewest_equal_groups(items: int, most: int) -> int:
    """The least divisor of `items` that leaves at most so many in a group."""
    return next(groups for groups in range(1, items + 1) if items % groups == 0 and items // groups <= most)


def continued(model: SModel, data: Data, criterion: Criterion, start: Candidate) -> Candidate:
    return jax.device_get(compiled(descend, data, criterion, start.parameters, start.scale, model=model))


def rough_estimates(model: SModel, samples: list[Data], criterion: Criterion) -> list[Candidate]:
    """Of short samples of one shape, each from a single batch of starts. An accelerator takes all at once."""
    draws, guesses = _draws(len(samples[0].x) + model.adds_constant), list(map(_guesses, samples))
    if on_cpu():
        pairs = zip(samples, guesses, strict=True)
        found = [compiled(search, data, criterion, guess, draws, 1, model=model) for data, guess in pairs]
        return [separate(best)[0] for best in jax.device_get(found)]
    stacked = jax.tree.map(lambda *parts: np.stack(parts), *samples)
    found = compiled(_search_each, stacked, criterion, np.stack(guesses), draws, model=model)
    return [separate(best)[0] for best in separate(jax.device_get(found))]


def _search_each(
    samples: Data, criterion: Criterion, guesses: Array, draws: Array, model: SModel
) -> Candidate:
    return jax.vmap(lambda data, guess: search(data, criterion, guess, draws, 1, model))(samples, guesses)


def separate(candidates: Candidate) -> list[Candidate]:
    parts, structure = jax.tree.flatten(candidates)
    return [jax.tree.unflatten(structure, one) for one in zip(*parts, strict=True)]


@cache
def _draws(size: int) -> Float[np.ndarray, "batches BATCH size"]:
    return np.random.default_rng(1).random((_BATCHES, BATCH, size))


def _guesses(data: Data) -> Float[np.ndarray, "guesses padded"]:
    """The half of the rows nearest the medians. With many columns, few random subsets are clean."""
    rows = int(data.count.sum())
    squares = np.sum(data.x**2, axis=0)
    norms = np.array([squares] if data.y is None else [squares + data.y**2, data.y**2])
    middle = np.sort(norms[:, :rows])[:, [min(rows - 1, (rows + len(data.x)) // 2)]]
    near = norms <= middle
    if data.untied is not None:
        near[1] = data.untied > 0  # the rows nearest the median of y would be the tied ones
    # The other rows keep a trace of weight, which places any level of a factor that the half lacks.
    return np.asarray(data.count) * np.where(near, 1, 1e-6 * (1 + norms[0]) ** -2.0)


def _sample(model: SModel, data: Data, size: int) -> Data:
    """The first rows, and further ones in any direction that these barely span, such as a rare level."""
    rows = int(data.count.sum())
    design = np.asarray(model.design(data))[:, :rows]
    units = design / np.maximum(np.linalg.norm(design, axis=0), 1 / WILD)  # or a wild row drowns the others
    chosen, wanted = np.arange(size - size // 8), np.arange(size - size // 8, rows)
    while len(wanted) and len(chosen) < size:
        moments = units[:, chosen] @ units[:, chosen].T
        inverse = np.linalg.inv(moments + np.diag(1e-12 * np.diag(moments) + 1 / WILD))
        leverage = np.sum(units[:, wanted] * (inverse @ units[:, wanted]), axis=0)
        high = np.flatnonzero(leverage > _HIGH_LEVERAGE)
        wanted = wanted[high[np.argsort(-leverage[high], kind="stable")]]
        chosen, wanted = np.concatenate([chosen, wanted[:4]]), wanted[4:]
    chosen = np.random.default_rng(2).permutation(chosen[:size])
    return jax.tree.map(lambda part: pad(part[..., chosen], size), data)
