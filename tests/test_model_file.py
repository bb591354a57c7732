import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxrbf
from tests import mixed_terms

DATA = Path(__file__).parent / "data"


@pytest.fixture
def saved(tmp_path):
    mixed_terms.model().save(tmp_path / "model.jaxrbf")
    return tmp_path / "model.jaxrbf"


def assert_same(loaded, model, data):
    assert loaded.summary() == model.summary()
    assert loaded.get_params() == model.get_params()
    for method in ("predict", "predict_interval", "slopes", "bands"):
        np.testing.assert_allclose(getattr(loaded, method)(data), getattr(model, method)(data), rtol=1e-12)


def test_a_loaded_model_is_the_same_and_can_be_saved_again(saved):
    jaxrbf.load(saved).save(saved)
    assert_same(jaxrbf.load(saved), mixed_terms.model(), mixed_terms.table())


def test_noise_that_varies_is_saved(tmp_path):
    data = pd.read_csv(DATA / "hard_cases" / "heteroscedastic.csv")
    model = jaxrbf.fit("y ~ x1 + x2", data)
    model.save(tmp_path / "model")
    assert_same(jaxrbf.load(tmp_path / "model"), model, data)


def test_no_training_row_is_saved(saved):
    with np.load(saved) as arrays:
        shapes = [arrays[name].shape for name in arrays if name != "model.json"]
    assert not any(size in range(330, 400) for shape in shapes for size in shape)
    loaded = jaxrbf.load(saved)
    assert not hasattr(loaded, "fitted_")
    with pytest.raises(ValueError, match="no training rows"):
        loaded.outliers()


def test_an_interrupted_save_leaves_the_old_file(saved, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = saved.read_bytes()
    monkeypatch.setattr(np, "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mixed_terms.model().save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[: len(content) // 2] + bytes(20) + content[len(content) // 2 + 20 :],
        lambda content: pickle.dumps({"format": 1}),
    ],
)
def test_a_damaged_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match="is damaged, or is not a jaxrbf model"):
        jaxrbf.load(saved)


def test_a_newer_file_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("model.json", json.dumps({"format": 99}))
    with pytest.raises(ValueError, match=r"has format 99.*upgrade"):
        jaxrbf.load(tmp_path / "model")


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_file_of_each_format_still_gives_its_answers(version):
    """`python -m tests.regenerate model-file` wrote the files."""
    model, expected = (
        jaxrbf.load(DATA / f"format_{version}.jaxrbf"),
        pd.read_csv(DATA / f"format_{version}.csv"),
    )
    answers = mixed_terms.answers(model, expected)
    pd.testing.assert_frame_equal(answers, expected[answers.columns], rtol=1e-10, atol=1e-12)
    assert "west vs east" in model.summary()


@pytest.mark.filterwarnings("ignore:Extrapolating")
def test_format_1_is_whole_beyond_its_data_and_when_saved_again(tmp_path):
    """Release 0.1.0 gave these answers."""
    expected = json.loads((DATA / "format_1_beyond.json").read_text())
    jaxrbf.load(DATA / "format_1.jaxrbf").save(tmp_path / "model")
    for path in (DATA / "format_1.jaxrbf", tmp_path / "model"):
        model = jaxrbf.load(path)
        figures, stored = (re.findall(r"-?\d[\d.]*", text) for text in (model.summary(), expected["summary"]))
        assert set(stored) <= set(figures)
        np.testing.assert_allclose(model.predict_interval(expected["rows"]), expected["intervals"], rtol=1e-8)
        np.testing.assert_allclose(
            model.bands(expected["rows"], simultaneous=True), expected["bands"], rtol=1e-8
        )
