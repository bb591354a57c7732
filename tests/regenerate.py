"""Renew a generated file: `python -m tests.regenerate model-file`, `stored-fits` or `tutorial`."""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

import jaxrbf
from jaxrbf.additive.model_file import FORMAT
from tests import mixed_terms
from tests.pages import ROOT, run_page
from tests.smooth import stored_fits


@click.group(help=__doc__)
def main():
    pass


@main.command("model-file")
def model_file():
    """A model file of the current format, and its answers. Never renew one of a released format."""
    data = mixed_terms.richer_table()
    data["y"] += np.random.default_rng(0).normal(size=len(data)) * data["dose"] ** 2 * 4
    model = jaxrbf.fit(mixed_terms.EVERY_KIND, data)
    assert "noise varies" in model.summary(), "the file should hold every kind of array"
    path = ROOT / "tests" / "data" / f"format_{FORMAT}.jaxrbf"
    model.save(path)
    new = data[:8].drop(columns="y")
    answers = mixed_terms.answers(model, new)
    new.join(answers).to_csv(path.with_suffix(".csv"), index=False)


@main.command("stored-fits")
def stored():
    """The answers of whole fits, one fit a line."""
    lines = (f"{json.dumps(name)}: {json.dumps(stored_fits.answers(name))}" for name in stored_fits.CASES)
    stored_fits.PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


@main.command()
def tutorial():
    """The printed output and the pictures of the tutorial and the README."""
    for page in (ROOT / "docs" / "tutorial.md", ROOT / "README.md"):
        with TemporaryDirectory() as folder, chdir(folder):
            page.write_text(run_page(page), encoding="utf-8")
            for picture in Path().glob("*.png"):
                shutil.copyfile(picture, ROOT / "docs" / "images" / picture.name)


if __name__ == "__main__":
    main()
