"""Ways to contaminate a sample. Each function returns a scheme: `scheme(key, sample)` is a new sample.

A scheme picks each row independently with chance `share`. Under one key, a larger share picks the same
rows and more, which makes curves over the share smooth. Every number but `column` may be traced.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray, ScalarLike

from jaxrbf.data.options import check_positive, is_traced


class Sample(NamedTuple):
    """One data set, with its response kept as the true regression function and the errors."""

    x: Float[Array, "rows terms"]
    truth: Float[Array, "rows"]
    errors: Float[Array, "rows"]
    contaminated: Bool[Array, "rows"] | bool = False

    @property
    def y(self) -> Float[Array, "rows"]:
        return self.truth + self.errors


Scheme = Callable[[PRNGKeyArray, Sample], Sample]


def shifted(share: ScalarLike, mean: ScalarLike, scale: ScalarLike = 0.0) -> Scheme:
    """Replace errors by normal ones about `mean`."""

    def contaminate(key: PRNGKeyArray, sample: Sample) -> Sample:
        return sample._replace(errors=jax.random.normal(key, sample.errors.shape) * scale + mean)

    return _at_random(share, contaminate)


def heavy_tailed(share: ScalarLike, scale: ScalarLike, df: ScalarLike = 1.0) -> Scheme:
    """Replace errors by `scale` times Student's t with `df` degrees of freedom; 1 is Cauchy."""
    if not is_traced(df):
        check_positive("df", df)

    def contaminate(key: PRNGKeyArray, sample: Sample) -> Sample:
        return sample._replace(errors=jax.random.t(key, df, sample.errors.shape) * scale)

    return _at_random(share, contaminate)


def leverage(share: ScalarLike, position: ScalarLike, scale: ScalarLike = 0.0, column: int = 0) -> Scheme:
    """Move one covariate to normal values about `position`, and leave the response where it was."""

    def contaminate(key: PRNGKeyArray, sample: Sample) -> Sample:
        moved = position + scale * jax.random.normal(key, _covariate(sample, column).shape)
        return sample._replace(x=jnp.where(jnp.arange(sample.x.shape[1]) == column, moved[:, None], sample.x))

    return _at_random(share, contaminate)


def clustered(scheme: Scheme, low: ScalarLike, high: ScalarLike, column: int = 0) -> Scheme:
    """Apply a scheme only to the rows whose covariate lies between `low` and `high`."""
    if not is_traced((low, high)) and not np.less(low, high):
        raise ValueError(f"low must be less than high, but they are {low!r} and {high!r}.")

    def apply(key: PRNGKeyArray, sample: Sample) -> Sample:
        values = _covariate(sample, column)
        return _where((values >= low) & (values <= high), scheme(key, sample), sample)

    return apply


def compose(*schemes: Scheme) -> Scheme:
    """Apply schemes one after another, each with its own key."""

    def apply(key: PRNGKeyArray, sample: Sample) -> Sample:
        for index, scheme in enumerate(schemes):
            sample = scheme(jax.random.fold_in(key, index), sample)
        return sample

    return apply


def _at_random(share: ScalarLike, contaminate: Scheme) -> Scheme:
    if not is_traced(share) and not 0 <= np.asarray(share) <= 1:
        raise ValueError(f"share must lie between 0 and 1, not {share!r}.")

    def apply(key: PRNGKeyArray, sample: Sample) -> Sample:
        rows = sample.x.shape[:1]
        if sample.x.ndim != 2 or jnp.shape(sample.errors) != rows:
            shapes = f"{sample.x.shape} and {jnp.shape(sample.errors)}"
            raise ValueError(f"A sample's x must be rows x terms and its errors one per row, not {shapes}.")
        choosing, drawing = jax.random.split(key)
        contaminated = contaminate(drawing, sample)._replace(contaminated=True)
        return _where(jax.random.uniform(choosing, rows) < share, contaminated, sample)

    return apply


def _where(chosen: Bool[Array, "rows"], contaminated: Sample, sample: Sample) -> Sample:
    by_row = (jnp.where(chosen, new, old) for new, old in zip(contaminated[1:], sample[1:], strict=True))
    return Sample(jnp.where(chosen[:, None], contaminated.x, sample.x), *by_row)


def _covariate(sample: Sample, column: int) -> Float[Array, "rows"]:
    if sample.x.ndim != 2 or not 0 <= column < sample.x.shape[1]:
        raise ValueError(f"x has shape {sample.x.shape}, and so no column {column}.")
    return sample.x[:, column]
