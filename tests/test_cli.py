import errno
import io
import json
import os
import shutil
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from jaxrbf.cli import main
from tests import mixed_terms
from tests.mixed_terms import FORMULA, SHIFTED

AIR = ["airquality", "Ozone ~ Solar.R + Wind + Temp"]


def run(*arguments):
    # An empty folder name keeps the tests out of the user's cache.
    environment = {"JAX_COMPILATION_CACHE_DIR": ""}
    return CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)


def in_new_process(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True, check=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    mixed_terms.table().to_csv(folder / "data.csv", index=False)
    result = run("fit", folder / "data.csv", FORMULA, "--out", folder)
    assert result.exit_code == 0
    assert result.stdout == (folder / "summary.txt").read_text()
    return folder


def test_fit_writes_tables_and_plots(folder):
    fitted, outliers, curves = (
        pd.read_csv(folder / f"{name}.csv") for name in ("fitted", "outliers", "curves")
    )
    np.testing.assert_allclose(fitted["fitted"], mixed_terms.model().fitted_, atol=1e-9)
    assert {int(label[1:]) + 1 for label in SHIFTED} <= set(outliers["row"])
    assert list(curves.query("term == 'site'")["x"]) == list(mixed_terms.SITES)
    assert {path.stem for path in folder.glob("*.png")} == {"curves", "diagnostics", "pairs"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupted_fit_leaves_the_old_results(folder, tmp_path, monkeypatch, error):
    def fail(*_, **__):
        raise error

    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    result = run("fit", *AIR, "--out", tmp_path)
    assert result.exit_code
    assert ".partial" not in result.stderr
    assert contents(tmp_path) == contents(folder)


def test_earlier_results_go_and_the_users_files_stay(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    for name in ("curves.csv", "link.png"):
        (tmp_path / name).write_text("mine")
    run("linear", tmp_path / "outliers.csv", "observed ~ fitted", "--method", "huber", "--out", tmp_path)
    kept = {"data.csv", "curves.csv", "link.png", "outliers.csv"}
    written = {"summary.txt", "coefficients.csv", "fitted.csv", "fit.png", ".jaxrbf-results"}
    assert set(contents(tmp_path)) == kept | written


@pytest.mark.parametrize(("suffix", "term"), [("csv", "factor"), ("parquet", "random"), ("xlsx", "factor")])
def test_long_identifiers_keep_their_levels_and_their_digits(tmp_path, monkeypatch, suffix, term):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    level = np.arange(60) % 3
    ids = [None, *(2**60 + level[1:]).tolist()]
    y = 10 * level + np.random.default_rng(0).normal(0, 0.1, 60)
    texts, path = [str(each or "") for each in ids], tmp_path / f"data.{suffix}"
    if suffix == "parquet":
        unused = {"list": [[1, None]] * 60, "struct": [{"a": 1}] * 60, "decimal": [Decimal("1.5")] * 60}
        pq.write_table(pa.table({"id": ids, "y": y, **unused}), path)
    else:
        getattr(pd.DataFrame({"id": texts, "y": y}), "to_csv" if suffix == "csv" else "to_excel")(path)
    run("fit", path, f"y ~ {term}(id)", "--out", tmp_path)
    assert set(pd.read_csv(tmp_path / "curves.csv", dtype=str)["x"]) == set(texts[1:])
    output = pd.read_csv(io.StringIO(run("predict", tmp_path, path).stdout), dtype={"id": str})
    assert list(output["id"].fillna("")) == texts
    np.testing.assert_allclose(output["prediction"], [np.nan, *10 * level[1:]], atol=0.2)


def test_json():
    options = ["--method", "rbf", "--bandwidth", "Wind=10.67314,Solar.R=136.7285,Temp=4.764985", "--json"]
    record = json.loads(run("fit", *AIR, *options).stdout)
    assert (record["n_rows"], record["n_dropped"], record["p_value"]) == (111, 42, [None] * 3)
    assert record["bandwidth"] == [136.7285, 10.67314, 4.764985]
    assert record["intercept"] == pytest.approx(39.1204, abs=1e-3)


def test_a_european_file_gives_the_same_fit(folder, tmp_path):
    data = mixed_terms.table().rename(columns=str.upper)
    data.to_csv(tmp_path / "data.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    result = run("fit", tmp_path / "data.csv", FORMULA, "--json")
    assert json.loads(result.stdout)["scale"] == pytest.approx(mixed_terms.model().scale_)


def test_predict_answers_every_row_and_keeps_its_text(folder, tmp_path):
    rows = [
        "id,treated,site,dose,day",
        "007,TRUE,west,1.50,2024-03-01",
        ",,,,",
        "=A1,FALSE,east,9,2024-03-01",
    ]
    (tmp_path / "new.csv").write_text("\n".join(rows))
    result = run("predict", folder, tmp_path / "new.csv")
    lines = result.stdout.splitlines()
    assert lines[0] == rows[0] + ",prediction,lower,upper"
    assert lines[1].startswith(rows[1] + ",-0.")
    assert lines[2] == "," * 7
    assert lines[3].startswith("'=A1,")
    assert result.stderr.startswith("Warning: Extrapolating beyond the range of 'dose' in 1 row")
    run("predict", folder / "model.jaxrbf", tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == result.stdout


@pytest.mark.parametrize(
    ("name", "sep", "decimal", "out", "out_sep"),
    [
        ("new.csv", ";", ",", "out.csv", ";"),
        ("new.csv", "\t", ".", "out.csv", "\t"),
        ("new.csv", ";", ",", "out.tsv", "\t"),
        ("new.tsv", "\t", ".", "out.csv", ","),
    ],
)
def test_predict_writes_the_dialect_that_it_read(folder, tmp_path, name, sep, decimal, out, out_sep):
    def respelled(text, sep):
        return text.translate({ord(","): sep, ord("."): decimal})

    text = "id,treated,site,dose,day\n007,TRUE,west,1.50,2024-03-01\n"
    (tmp_path / "plain.csv").write_text(text)
    (tmp_path / name).write_text(respelled(text, sep))
    expected = run("predict", folder, tmp_path / "plain.csv").stdout
    assert run("predict", folder, tmp_path / name).stdout == respelled(expected, sep)
    run("predict", folder, tmp_path / name, "--out", tmp_path / out)
    assert (tmp_path / out).read_text() == respelled(expected, out_sep)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "nothing.csv", "y ~ x"], "no file 'nothing.csv'"),
        (["fit", "airquality", "Ozone ~ Wnd"], "Did you mean 'Wind'?"),
        (["fit", "airquality", "Ozone"], "does not start with"),
        (["fit", *AIR, "--loss", "cauchy"], "'cauchy' is not one of"),
        (["fit", *AIR, "--bandwidth", "1,x"], "numbers such as"),
        (["fit", *AIR, "--bandwidth", "1,2"], "2 values, but the model has 3 terms"),
        (["fit", *AIR, "--bandwidth", "1,-2,3"], "'Wind' must be a positive number"),
        (["fit", "data.csv", FORMULA, "--encoding", "klingon"], "no encoding 'klingon'"),
        (["fit", "fitted.csv", "observed ~ fitted", "--out", "."], "would be overwritten"),
        (["predict", ".", "data.csv", "--out", "data.csv"], "would be overwritten"),
        (["predict", ".", "data.csv", "--out", "model.jaxrbf"], "would be overwritten"),
        (["predict", ".", "data.csv", "--out", "new.xlsx"], "must end in .csv"),
        (["predict", "data.csv", "data.csv"], "not a jaxrbf model"),
        (["predict", ".", "airquality"], "no column"),
    ],
)
def test_bad_input_ends_in_a_sentence(folder, monkeypatch, arguments, message):
    monkeypatch.chdir(folder)
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_new_process_reads_the_periods_of_a_parquet_file(tmp_path):
    pd.DataFrame({"month": pd.period_range("2024-01", periods=2, freq="M")}).to_parquet(tmp_path / "data.pq")
    script = "import sys; from jaxrbf.data.tables import read_table; print(read_table(sys.argv[1]))"
    assert "2024-02" in in_new_process("-c", script, tmp_path / "data.pq").stdout


def test_help_imports_nothing_slow():
    imports = in_new_process("-X", "importtime", "-m", "jaxrbf", "fit", "--help").stderr
    assert not {"jax", "numpy", "pandas"} & {line.split("|")[-1].strip() for line in imports.splitlines()}


def test_the_default_method_runs_without_jax(folder):
    for arguments in (["fit", *AIR], ["predict", folder, folder / "data.csv"]):
        result = in_new_process("-X", "importtime", "-m", "jaxrbf", *arguments)
        assert "jax" not in {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    predictions = pd.read_csv(io.StringIO(result.stdout))["prediction"]
    np.testing.assert_allclose(predictions, pd.read_csv(folder / "fitted.csv")["fitted"], rtol=0, atol=1e-12)


@pytest.mark.skipif(sys.platform != "linux", reason="the cache follows XDG_CACHE_HOME on Linux")
@pytest.mark.parametrize(("shared", "named"), [(False, False), (True, False), (True, True)])
def test_programs_are_cached_only_in_private(tmp_path, shared, named):
    cache = tmp_path / "jaxrbf"
    if shared:
        cache.mkdir()
        cache.chmod(0o777)
    command = ["linear", *AIR, "--method", "huber"]
    place = {"JAX_COMPILATION_CACHE_DIR": str(cache)} if named else {"XDG_CACHE_HOME": str(tmp_path)}
    result = in_new_process("-m", "jaxrbf", *command, **place)
    assert any(cache.iterdir()) != shared
    assert ("others can write" in result.stderr) == shared


def test_a_damaged_program_in_the_cache_is_replaced(tmp_path):
    command = ["-m", "jaxrbf", "linear", *AIR, "--method", "huber"]
    first = in_new_process(*command, JAX_COMPILATION_CACHE_DIR=str(tmp_path))
    programs = list(tmp_path.iterdir())
    for program in programs:
        program.write_bytes(program.read_bytes()[:20])
    second = in_new_process(*command, JAX_COMPILATION_CACHE_DIR=str(tmp_path))
    assert (second.stdout, second.stderr) == (first.stdout, first.stderr)
    assert min(program.stat().st_size for program in programs) > 20
