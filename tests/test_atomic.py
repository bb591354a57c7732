import os
import stat
from contextlib import suppress

import pytest

from jaxrbf.runtime.atomic import atomic_files, atomic_write


def write(path, content, fail=False):
    with atomic_write(path) as file:
        file.write(content)
        if fail:
            raise KeyboardInterrupt


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write(tmp_path / "model", b"old")
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "model", b"new", fail=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_permissions_and_links_are_treated_as_by_open(tmp_path):
    ordinary, new, link = tmp_path / "ordinary", tmp_path / "new", tmp_path / "link"
    ordinary.write_bytes(b"")
    write(new, b"")
    assert new.stat().st_mode == ordinary.stat().st_mode
    new.chmod(0o600)
    link.symlink_to(new)
    write(link, b"through")
    assert (new.read_bytes(), stat.S_IMODE(new.stat().st_mode)) == (b"through", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(tmp_path / "pipe", b"rows")
        assert reader.read() == b"rows"


def test_an_error_names_the_callers_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model'$"):
        write(tmp_path / "missing" / "model", b"")


@pytest.mark.parametrize("stop", range(6))
def test_a_set_of_files_is_never_mixed_and_an_interruption_is_undone(tmp_path, monkeypatch, stop):
    old, new = dict.fromkeys(["first", "second", "stale"], "old"), dict.fromkeys(["first", "second"], "new")
    for name, text in (old | {"notes": "mine"}).items():
        (tmp_path / name).write_text(text)
    states, replace = [], os.replace

    def watched(source, target):
        replace(source, target)
        states.append({name: (tmp_path / name).read_text() for name in old if (tmp_path / name).exists()})
        if len(states) == stop:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", watched)
    with suppress(KeyboardInterrupt), atomic_files(tmp_path, list(old)) as folder:
        for name, text in new.items():
            (folder / name).write_text(text)
    for state in states:  # each is what a kill would leave
        assert len(set(state.values())) <= 1
        assert "first" not in state or state in (old, new)
    left = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert left == (old if stop else new) | {"notes": "mine"}
