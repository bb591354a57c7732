"""What a study returns, and which of its replicates failed."""

import numpy as np
from jaxtyping import Bool, Shaped

Results = dict[str, Shaped[np.ndarray, "replicates ..."]]


class FailedReplicatesWarning(UserWarning):
    """Some replicates did not converge, or have an output that is not finite."""


def failed(results: Results) -> Bool[np.ndarray, "replicates"]:
    """Which replicates have an output that is not finite, or an output `converged` that is false."""
    good = [np.isfinite(values) for values in results.values()]
    if "converged" in results:
        good.append(np.asarray(results["converged"], bool))
    return ~np.all([flags.all(axis=tuple(range(1, flags.ndim))) for flags in good], axis=0)
