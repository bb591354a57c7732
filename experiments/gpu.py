"""The GPU's tests, and its times beside their targets and the same machine's CPU. It ends within ten minutes.

It runs from a clone that is not installed, given JAX, Optax, NumPy, SciPy, pandas, scikit-learn and
matplotlib. Each figure has a process of its own, so a first call includes compilation.
"""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest.mock import MagicMock

SECONDS, TEST_SECONDS, TASK_SECONDS = 560, 180, 90
GRID_SECONDS, FITS_A_SECOND, FIRST_SECONDS = 0.25, 20_000, 15  # the targets on a card, in float64
REPLICATES = {True: 16_384, False: 4096}  # on a GPU, and on a CPU
QUICK_COMPILATION = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"  # for a user's own jit
ANNOTATING = ("jaxtyping", "tqdm", "psutil", "click")  # no figure depends on these


def stand_in_for_what_is_missing() -> None:
    for name in (name for name in ANNOTATING if find_spec(name) is None):
        module = sys.modules[name] = sys.modules[f"{name}.auto"] = MagicMock()
        module.virtual_memory().available = os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def fit(on_gpu: bool, rows: int, dtype: str) -> Callable[[], Any]:
    """From rows that are on the GPU already. On the CPU it is the estimator, which is the quicker there."""
    import jax

    import jaxrbf
    from experiments.designs import draw

    x, y = (values.astype(dtype) for values in draw("shift10", 0, rows)[:2])
    if on_gpu:
        return partial(jax.jit(lambda x, y: jaxrbf.backfit(x, y).fitted), *jax.device_put((x, y)))
    return lambda: jaxrbf.AdditiveRegressor(backend="numpy").fit(x, y).scale_


def estimator(on_gpu: bool) -> Callable[[], Any]:
    import jaxrbf
    from experiments.designs import draw

    (x, y, *_), backend = draw("shift10", 0, 5 * 10**6), "jax" if on_gpu else "numpy"
    return lambda: jaxrbf.AdditiveRegressor(backend=backend).fit(x, y).scale_


def grid(on_gpu: bool, folds: str | None) -> Callable[[], Any]:
    import jaxrbf
    from experiments.benchmarks.rbf import airquality

    return partial(jaxrbf.cross_validate, *airquality(), folds, method="rbf", progress=False)


def tuning(on_gpu: bool) -> Callable[[], Any]:
    import jaxrbf
    from experiments.designs import draw

    return partial(jaxrbf.tune_bandwidth, *draw("ten_terms", 0)[:2], progress=False)


def study(on_gpu: bool) -> Callable[[], Any]:
    import jaxrbf
    from experiments.benchmarks.simulation import estimate, generate

    return partial(jaxrbf.simulate, generate, partial(estimate, "smooth"), REPLICATES[on_gpu], progress=False)


def linear(on_gpu: bool) -> Callable[[], Any]:
    import jaxrbf
    from experiments.designs import draw

    x, y, *_ = draw("shift10", 0, 10**6)
    return lambda: jaxrbf.RobustLinearRegressor().fit(x, y).coef_


class Task(NamedTuple):
    prepare: Callable[[bool], Callable[[], Any]]
    user_jit: bool = False


GRID = "exact airquality grid"
STUDY = f"study of default fits, {REPLICATES[True]:,} (CPU: {REPLICATES[False]:,})"
TASKS = {
    GRID: Task(partial(grid, folds=None)),
    STUDY: Task(study),
    "default fit, 500 x 4": Task(partial(fit, rows=500, dtype="float64"), user_jit=True),
    "default fit, 10,000,000 x 4, float32": Task(partial(fit, rows=10**7, dtype="float32"), user_jit=True),
    "tune_bandwidth, 500 x 10": Task(tuning),
    "approximate airquality grid": Task(partial(grid, folds="approximate")),
    "the estimator, 5,000,000 x 4": Task(estimator),
    "RobustLinearRegressor, 1,000,000 x 4": Task(linear),
}


def measure(task: str) -> None:
    stand_in_for_what_is_missing()
    import jax

    from experiments.benchmarks.harness import seconds

    jax.config.update("jax_enable_x64", True)
    call = TASKS[task].prepare(jax.default_backend() != "cpu")
    print(seconds(call), seconds(call))


def last_line(arguments: list[str], limit: float, **settings: str) -> str:
    """Of a Python process, or why there is none."""
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ, **settings}
    try:
        done = subprocess.run([sys.executable, *arguments], env=settings, capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return "out of time"
    if done.returncode:
        print(done.stdout.decode()[-3000:], done.stderr.decode()[-3000:], file=sys.stderr)
    return "FAILED" if done.returncode else done.stdout.decode().splitlines()[-1]


def print_targets(times: dict[str, tuple[float, float]]) -> None:
    """From the first and second calls on a card. What was not measured is NaN, and meets no target."""
    grid, rate = times[GRID][1], REPLICATES[True] / times[STUDY][1]
    first_calls = [first for first, _ in times.values()]
    first = max(first_calls, key=lambda seconds: math.inf if math.isnan(seconds) else seconds)
    print("\n| on a GPU | target | measured | met |\n|---|---|---|---|")
    print(f"| exact grid, s | at most {GRID_SECONDS} | {grid:.3g} | {grid <= GRID_SECONDS} |")
    print(f"| default fits a second | at least {FITS_A_SECOND:,} | {rate:,.0f} | {rate >= FITS_A_SECOND} |")
    print(f"| slowest first call, s | at most {FIRST_SECONDS} | {first:.3g} | {first <= FIRST_SECONDS} |")


def main() -> int:
    end, lines = time.monotonic() + SECONDS, []
    quick = {"XLA_FLAGS": f"{QUICK_COMPILATION} {os.environ.get('XLA_FLAGS', '')}"}
    no_cache = {"JAX_ENABLE_COMPILATION_CACHE": "false"}

    def run(arguments: list[str], limit: float, **settings: str) -> str:
        lines.append(last_line(arguments, max(min(limit, end - time.monotonic()), 0.01), **settings))
        return lines[-1]

    def timed(device: str, **settings: str) -> dict[str, tuple[float, float]]:
        print(f"\n| {device} | first s | again s |\n|---|---|---|")
        times = dict.fromkeys(TASKS, (math.nan, math.nan))
        for name, task in TASKS.items():
            environment = settings | (quick if task.user_jit else {}) | no_cache
            if (line := run(["-m", "experiments.gpu", name], TASK_SECONDS, **environment))[0].isdigit():
                times[name] = first, again = float(line.split()[0]), float(line.split()[1])
                line = f"{first:.3g} | {again:.3g}"
            print(f"| {name} | {line} |", flush=True)
        return times

    card = run(["-c", "import jax; print(jax.devices()[0].device_kind)"], 60)
    print(f"{'No GPU' if card == 'cpu' else card}, and {os.cpu_count()} CPU cores.")
    print_targets(dict.fromkeys(TASKS, (math.nan, math.nan)) if card == "cpu" else timed(card))
    if missing := [name for name in ("pytest", *ANNOTATING) if find_spec(name) is None]:
        print(f"\nThe tests are skipped: they need {', '.join(missing)}.")
    else:
        print(f"\nTests: {run(['-m', 'pytest', '-q', 'tests/test_gpu.py'], TEST_SECONDS, **quick)}")
    timed("CPU", JAX_PLATFORMS="cpu")
    return int("FAILED" in lines)


if __name__ == "__main__":
    sys.exit(measure(sys.argv[1]) if sys.argv[1:] else main())
