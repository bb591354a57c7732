"""How long the command line takes, before and after its compilation cache is filled."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from experiments.benchmarks.harness import print_table, seconds

FIT = ["fit", "airquality", "Ozone ~ Solar.R + Wind + Temp"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}

        def run(*arguments: str) -> None:
            command = [sys.executable, "-m", "jaxrbf", *arguments]
            subprocess.run(command, env=environment, cwd=folder, check=True, capture_output=True)

        commands = {"--help": ["--help"], "fit airquality": FIT, "then with --out": [*FIT, "--out", "out"]}
        calls = {name: partial(run, *arguments) for name, arguments in commands.items()}
        rows = [[name, seconds(call), seconds(call, 3)] for name, call in calls.items()]
    print_table(["jaxrbf", "first run s", "later runs s"], rows)
