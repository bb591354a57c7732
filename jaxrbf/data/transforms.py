"""The fixed list of functions that a formula may apply to a column. Each serves NumPy and JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxrbf.runtime.backends import Array, backend


class Transform(NamedTuple):
    apply: Callable[[Array], Array]
    undo: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]
    refuses: Callable[[np.ndarray], np.ndarray]
    domain: str

    def check(self, call: str, values: np.ndarray, labels: Any, advise: bool = True) -> None:
        if (refused := self.refuses(values)).any():
            row = int(refused.argmax())
            advice = " With zeros, use log1p." if advise and values.min() == 0 else ""
            raise ValueError(
                f"{call} needs values {self.domain}, but row {labels[row]} has {values[row]:g}.{advice}"
            )


TRANSFORMS = {
    "log": Transform(lambda x: backend(x).xp.log(x), np.exp, lambda x: 1 / x, lambda x: x <= 0, "above 0"),
    "log1p": Transform(
        lambda x: backend(x).xp.log1p(x), np.expm1, lambda x: 1 / (1 + x), lambda x: x <= -1, "above -1"
    ),
    "sqrt": Transform(
        lambda x: backend(x).xp.sqrt(x),
        lambda root: np.maximum(root, 0) ** 2,
        lambda x: 0.5 / np.sqrt(x),
        lambda x: x < 0,
        "from 0 up",
    ),
}
