"""What an analyst waits for: a few formulas with their summaries, and a whole command, beside mgcv."""

import statistics
import subprocess
import sys
from pathlib import Path

import jaxrbf
from experiments.benchmarks.harness import has_r, in_new_process, once, print_table, run_r

REPEATS = 7
MODELS = (
    ["Temp"],
    ["Wind", "Temp"],
    ["Solar.R", "Temp"],
    ["Solar.R", "Wind", "Temp"],
    ["Solar.R", "Wind", "Temp", "Day"],
)
COMMAND = [sys.executable, "-m", "jaxrbf", "fit", "airquality", "Ozone ~ Solar.R + Wind + Temp"]


def gam(terms: list[str]) -> str:
    formula = "Ozone ~ " + " + ".join(f"s({term})" for term in terms)
    return f'summary(gam({formula}, data = data, family = scat(), method = "REML"))'


def five_formulas() -> float:
    fit, data = jaxrbf.fit, jaxrbf.datasets.airquality()
    return once(lambda: [fit("Ozone ~ " + " + ".join(terms), data).summary() for terms in MODELS])


def five_in_r() -> float:
    script = (
        f'suppressMessages(library(mgcv))\ncat(system.time({{{"; ".join(map(gam, MODELS))}}})[["elapsed"]])'
    )
    return run_r(script, jaxrbf.datasets.airquality())[0]


def process(command: list[str]) -> float:
    return once(lambda: subprocess.run(command, check=True, capture_output=True))


def main() -> None:
    path = Path(jaxrbf.datasets.__file__).with_name("airquality.csv").as_posix()
    rscript = ["Rscript", "-e", f'library(mgcv); data <- read.csv("{path}"); print({gam(MODELS[3])})']
    tasks = {
        "five formulas with summaries": (lambda: in_new_process(five_formulas)[0], five_in_r),
        "the whole command": (lambda: process(COMMAND), lambda: process(rscript)),
    }
    rows = []
    for name, (ours, peer) in tasks.items():
        pairs = [(ours(), peer() if has_r("mgcv") else float("nan")) for _ in range(REPEATS)]
        our_seconds, peer_seconds = map(statistics.median, zip(*pairs, strict=True))
        rows.append([name, our_seconds, peer_seconds, peer_seconds / our_seconds])
    print_table(["airquality", "jaxrbf s", "mgcv s", "times faster"], rows)
