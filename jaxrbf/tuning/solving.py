"""One fit, after any search for its bandwidths."""

from typing import Any

from jaxrbf.data.inputs import Problem
from jaxrbf.data.options import is_auto
from jaxrbf.data.problem import Solution
from jaxrbf.tuning.methods import method


def solve_problem(problem: Problem, bandwidth: Any, backend: str) -> Solution:
    """In the problem's centred coordinates."""
    chosen = method(problem.options.method)
    if is_auto(bandwidth):
        bandwidth = chosen.automatic
    if isinstance(bandwidth, str) and not is_auto(bandwidth):
        from jaxrbf.tuning.choice import choose_bandwidth  # which imports JAX

        bandwidth = choose_bandwidth(
            problem.padded(chosen.padded_size(problem.size)), bandwidth, progress=True
        )
    return chosen.run(problem, None if is_auto(bandwidth) else problem.bandwidth(bandwidth), backend)
