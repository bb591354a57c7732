"""The settings of JAX under which the library's code runs, whatever its caller's are."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def library_settings() -> Iterator[None]:
    """NumPy's rules of promotion, and no matrix product that a GPU may round to fewer digits.

    It is a decorator too. Rules for derivatives and for `vmap` need it again, since JAX runs them later.
    """
    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield
