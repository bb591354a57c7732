"""Three ways to add rows into few bins, which is the core of the default method's passes."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.benchmarks.harness import print_table, seconds
from jaxrbf.runtime.in_jax import bin_sums

ROWS, BINS = 2**20, 512


def scatter(index: Array, values: Array, order: Array) -> Array:
    return bin_sums(index, [values], BINS)[0]


def sorted_segments(ordered_index: Array, values: Array, order: Array) -> Array:
    """Each term has its own order, so a sweep must gather the residuals. The sort itself is not timed."""
    return jax.ops.segment_sum(values[order], ordered_index, BINS, indices_are_sorted=True)


def matrix_product(index: Array, values: Array, order: Array) -> Array:
    """A bin is a pair of a high and a low part, which keeps both indicator matrices narrow."""

    def sums(block: tuple[Array, Array]) -> Array:
        high, low = jnp.divmod(block[0], 16)
        left = jax.nn.one_hot(high, BINS // 16, dtype=values.dtype)
        right = jax.nn.one_hot(low, 16, dtype=values.dtype) * block[1][:, None]
        return jnp.matmul(left.T, right, precision="highest").ravel()

    return jax.lax.map(sums, (index.reshape(32, -1), values.reshape(32, -1))).sum(axis=0)


def main() -> None:
    random = np.random.default_rng(0)
    index, values = random.integers(BINS, size=ROWS, dtype=np.int32), random.standard_normal(ROWS)
    order, rows = np.argsort(index).astype(np.int32), []
    with jax.enable_x64(True):
        for way, bins in ((scatter, index), (sorted_segments, index[order]), (matrix_product, index)):
            call = partial(jax.jit(way), *jax.device_put((bins, values, order)))
            np.testing.assert_allclose(call(), np.bincount(index, values), atol=1e-8)
            rows.append([way.__name__.replace("_", " "), 1000 * seconds(call, 9)])
    print_table([f"{ROWS:,} rows into {BINS} bins on {jax.devices()[0].device_kind}", "ms"], rows)
