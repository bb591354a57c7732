import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from jaxrbf.simulation import FailedReplicatesWarning, load, simulate, study
from jaxrbf.simulation.folder import Identity, StudyFolder
from tests.simulation.studies import assert_same, describe, draw


@pytest.fixture
def folder(tmp_path):
    """Replicates 0 to 11 in three chunks, as the first release wrote them."""
    return Path(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "study"))


@pytest.fixture(scope="module")
def unbroken():
    return simulate(draw, describe, 20)


@pytest.fixture
def computed(monkeypatch):
    """The replicates that are computed, in order."""
    indices, run = [], study.Spread.__call__
    monkeypatch.setattr(
        study.Spread, "__call__", lambda *call: indices.extend(call[1].tolist()) or run(*call)
    )
    return indices


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_agree(results, unbroken, replicates):
    assert results.keys() == unbroken.keys()
    for name, values in results.items():
        np.testing.assert_allclose(values, unbroken[name][:replicates], rtol=1e-14, strict=True)


@pytest.mark.parametrize("replicates", [6, 12, 20])
def test_format_1_opens_and_only_what_is_missing_runs(folder, unbroken, computed, replicates):
    assert_agree(simulate(draw, describe, replicates, out=folder), unbroken, replicates)
    assert computed == [0, *range(12, replicates)]


def test_a_gap_is_filled(folder, unbroken, computed):
    (folder / "chunk-000000004-000000008.npz").unlink()
    assert_agree(simulate(draw, describe, 13, out=folder, chunk_size=3), unbroken, 13)
    assert computed == [0, 4, 5, 6, 7, 12]


def test_a_damaged_chunk_is_set_aside_and_run_again(folder, unbroken, computed):
    chunk = folder / "chunk-000000004-000000008.npz"
    chunk.write_bytes(chunk.read_bytes()[:300])
    with pytest.warns(UserWarning, match="is damaged"):
        assert_agree(simulate(draw, describe, 12, out=folder), unbroken, 12)
    assert computed == [0, 4, 5, 6, 7]
    assert chunk.with_suffix(".damaged").stat().st_size == 300


@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_no_cut_or_changed_byte_gives_wrong_results(tmp_path):
    store = StudyFolder.claim(tmp_path, Identity(0, "float64", {"a": np.zeros(())}))
    store.write(0, 3, {"a": np.arange(3.0)})
    (path,) = tmp_path.glob("chunk-*")
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 8]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            for _, _, chunk in store.resume(3):
                np.testing.assert_array_equal(chunk["a"], np.arange(3.0))


def test_a_full_disk_loses_no_finished_chunk(folder, unbroken, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(folder)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"(?s)No space left.*are safe"):
            simulate(draw, describe, 20, out=folder)
    assert contents(folder) == before
    assert_agree(simulate(draw, describe, 20, out=folder), unbroken, 20)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"seed": 1}, "seed is 0, not 1"),
        ({"dtype": "float32"}, "dtype is float64, not float32"),
        ({"estimate": lambda values: describe(values) | {"ends": values[:3]}}, "outputs are"),
        ({"generate": lambda key: draw(key) * 1.0001}, "replicate 0 has another value"),
    ],
)
def test_another_study_is_refused_and_left_alone(folder, change, reason):
    before = contents(folder)
    with pytest.raises(ValueError, match=f"holds another study .its {reason}.*simulation.load"):
        simulate(**{"generate": draw, "estimate": describe, "replicates": 20, "out": folder} | change)
    assert contents(folder) == before


def test_a_chunk_of_another_study_is_refused(folder, tmp_path):
    simulate(draw, describe, 4, seed=1, out=tmp_path / "other", chunk_size=4)
    shutil.copy(tmp_path / "other" / "chunk-000000000-000000004.npz", folder)
    with pytest.raises(ValueError, match="belongs to another study"):
        simulate(draw, describe, 12, out=folder)
    with pytest.warns(UserWarning, match="belongs to another study|Replicates 0 to 3 are missing") as caught:
        assert len(load(folder)["mean"]) == 8
    assert len(caught) == 2


@pytest.mark.parametrize(
    ("manifest", "message"),
    [(None, "no study.json"), ("[1", "damaged"), (json.dumps({"format": 2}), "upgrade")],
)
def test_an_unusable_manifest_is_refused(folder, manifest, message):
    (folder / "study.json").unlink()
    if manifest:
        (folder / "study.json").write_text(manifest)
    with pytest.raises(ValueError, match=message):
        simulate(draw, describe, 12, out=folder)
    with pytest.raises(ValueError, match=message):
        load(folder)


@pytest.mark.filterwarnings("ignore::jaxrbf.simulation.FailedReplicatesWarning")
def test_any_name_and_kind_of_number_survives(tmp_path):
    def estimate(values):
        return {"file": values[0] > 0.5, "a/b µ": values[:0], "": values[0] * 1j, "lost": values * np.nan}

    first = simulate(draw, estimate, 5, out=tmp_path)
    np.testing.assert_equal(simulate(draw, estimate, 5, out=tmp_path), first)
    with pytest.warns(FailedReplicatesWarning, match="5 of 5"):
        np.testing.assert_equal(load(tmp_path), first)
    with np.load(next(tmp_path.glob("chunk-*"))) as chunk:
        np.testing.assert_array_equal(chunk["file"], first["file"])


@pytest.mark.filterwarnings("error")
def test_format_1_loads_from_a_read_only_folder_and_nothing_runs(folder, unbroken, computed):
    before = contents(folder)
    for path in (*folder.iterdir(), folder):
        path.chmod(0o555)
    results = load(str(folder))
    folder.chmod(0o755)
    assert_agree(results, unbroken, 12)
    assert (computed, contents(folder)) == ([], before)


@pytest.mark.parametrize("start", [0, 4, 8])
def test_load_names_a_damaged_chunk_and_leaves_it_alone(folder, unbroken, start):
    chunk = folder / f"chunk-{start:09d}-{start + 4:09d}.npz"
    chunk.write_bytes(chunk.read_bytes()[:300])
    before = contents(folder)
    with pytest.warns(UserWarning, match="is damaged|are missing") as caught:
        results = load(folder)
    damaged, missing = (str(warning.message) for warning in caught)
    assert chunk.name in damaged
    assert missing.startswith(f"Replicates {start} to {start + 3} are missing")
    assert_agree(results, {name: np.delete(a, range(start, start + 4), 0) for name, a in unbroken.items()}, 8)
    assert contents(folder) == before


def test_load_keeps_the_replicates_beyond_a_gap(folder, unbroken):
    (folder / "chunk-000000004-000000008.npz").unlink()
    StudyFolder(folder).write(13, 15, {name: values[13:15] for name, values in unbroken.items()})
    with pytest.warns(UserWarning, match="Replicates 4 to 7, 12 are missing"):
        results = load(folder)
    assert_agree(results, {name: values[np.r_[:4, 8:12, 13:15]] for name, values in unbroken.items()}, 10)


@pytest.mark.filterwarnings("error")
def test_overlapping_chunks_count_once_and_must_agree(folder, unbroken):
    chunk = {name: values[10:15] for name, values in unbroken.items()}
    StudyFolder(folder).write(10, 15, chunk)
    assert_agree(load(folder), unbroken, 15)
    StudyFolder(folder).write(10, 15, chunk | {"mean": chunk["mean"] + 1})
    with pytest.warns(UserWarning, match="disagrees with an earlier chunk within replicates 10 to 11"):
        results = load(folder)
    assert_same(results, simulate(draw, describe, 15, out=folder))


def test_load_says_why_a_folder_has_no_results(folder, tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        load(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()
    with pytest.raises(ValueError, match="is a file"):
        load(folder / "study.json")
    with pytest.raises(ValueError, match="holds no study"):
        load(tmp_path)
    for chunk in folder.glob("chunk-*"):
        chunk.unlink()
    with pytest.raises(ValueError, match="no finished replicate"):
        load(folder)
