"""The folder in which a study keeps its finished chunks. docs/simulation.md describes the format."""

import base64
import hashlib
import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrbf.runtime.atomic import atomic_write
from jaxrbf.simulation.results import Results

FORMAT = 1
_MANIFEST = "study.json"
_STAMP = "study.sha256"
_CHUNK = re.compile(r"chunk-(\d+)-(\d+)\.npz")
# Room for another machine's rounding when a replicate is computed again.
_TOLERANCE = {"float64": 1e-6, "float32": 1e-4}


class Identity(NamedTuple):
    """What tells one study from another."""

    seed: int
    dtype: str
    first: dict[str, np.ndarray]  # the outputs of replicate 0

    def outputs(self) -> str:
        return ", ".join(f"{name}: {a.dtype}{list(a.shape)}" for name, a in sorted(self.first.items()))

    def zeros(self, replicates: int) -> Results:
        return {name: np.zeros((replicates, *a.shape), a.dtype) for name, a in self.first.items()}

    def close(self, stored: np.ndarray, new: np.ndarray) -> bool:
        """Whether two computations of one output differ by no more than rounding."""
        if stored.dtype.kind in "biu":
            return np.array_equal(stored, new)
        sizes, tolerance = np.abs(stored[np.isfinite(stored)]), _TOLERANCE[self.dtype]
        typical = np.median(sizes) if sizes.size else 0
        return np.allclose(new, stored, rtol=tolerance, atol=tolerance * typical, equal_nan=True)

    def difference(self, new: "Identity") -> str | None:
        for what, ours, theirs in [
            ("seed is", self.seed, new.seed),
            ("dtype is", self.dtype, new.dtype),
            ("outputs are", f"({self.outputs()})", f"({new.outputs()})"),
        ]:
            if ours != theirs:
                return f"its {what} {ours}, not {theirs}"
        for name, values in self.first.items():
            if not self.close(values, new.first[name]):
                return f"its replicate 0 has another value of {name!r}"
        return None


class ChunkFile(NamedTuple):
    start: int
    stop: int
    path: Path


class UnusableChunk(ValueError):
    """It is damaged, or belongs to another study."""


class _DamagedChunk(UnusableChunk):
    pass


class StudyFolder:
    """A folder that holds a study. Only `claim`, `write` and `resume` change it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            raise FileNotFoundError(f"There is no folder {path}.")
        if not path.is_dir():
            raise ValueError(f"A study is kept in a folder, but {path} is a file.")
        if not (path / _MANIFEST).exists():
            if chunk_files(path):
                raise ValueError(
                    f"{path} holds chunks but no {_MANIFEST}: restore it, or use another folder."
                )
            raise ValueError(f"{path} holds no study, for it has no {_MANIFEST}: give simulate's out folder.")
        self.identity, self.stamp = _decode((path / _MANIFEST).read_bytes(), path / _MANIFEST)

    @classmethod
    def claim(cls, path: Path, identity: Identity) -> Self:
        """A folder that is new, or holds this study. Any other is refused."""
        if not path.is_file():
            path.mkdir(parents=True, exist_ok=True)
            if not (path / _MANIFEST).exists() and not chunk_files(path):
                with atomic_write(path / _MANIFEST) as file:
                    file.write(_encode(identity))
        folder = cls(path)
        if difference := folder.identity.difference(identity):
            raise ValueError(
                f"{path} holds another study ({difference}): use another folder. "
                f"jaxrbf.simulation.load({str(path)!r}) reads the results that it holds."
            )
        return folder

    def write(self, start: int, stop: int, chunk: Results) -> None:
        path = self.path / f"chunk-{start:09d}-{stop:09d}.npz"
        with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_STAMP, self.stamp)
            for name, values in chunk.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, values, allow_pickle=False)

    def resume(self, replicates: int) -> Iterator[tuple[int, int, Results]]:
        """The start, stop and results of each sound chunk, up to `replicates`. Damaged ones are set aside."""
        for file in (file for file in chunk_files(self.path) if file.start < replicates):
            try:
                chunk = self.load(file)
            except _DamagedChunk as error:
                aside = file.path.replace(file.path.with_suffix(".damaged"))
                warnings.warn(f"{error}: it is now {aside.name}, and its replicates run again.", stacklevel=2)
            except UnusableChunk as error:
                raise ValueError(f"{error}: move it away.") from None
            else:
                stop = min(file.stop, replicates)
                yield file.start, stop, {name: values[: stop - file.start] for name, values in chunk.items()}

    def load(self, file: ChunkFile) -> Results:
        content = io.BytesIO(file.path.read_bytes())  # a file that cannot be read just now is not damaged
        stamp, chunk = self.stamp, {}
        with suppress(zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError):
            archive = zipfile.ZipFile(content)
            if all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist()):
                stamp = archive.read(_STAMP).decode()
                chunk = {
                    name: np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in self.identity.first
                }
        if stamp != self.stamp:
            raise UnusableChunk(f"{file.path} belongs to another study")
        if not chunk or any(len(values) != file.stop - file.start for values in chunk.values()):
            raise _DamagedChunk(f"{file.path} is damaged")
        return chunk


def chunk_files(folder: Path) -> list[ChunkFile]:
    """In the order of their replicates. Where two overlap, the later one counts."""
    matches = [(_CHUNK.fullmatch(path.name), path) for path in folder.iterdir()]
    return sorted(ChunkFile(int(match[1]), int(match[2]), path) for match, path in matches if match)


def _encode(identity: Identity) -> bytes:
    def output(values: np.ndarray) -> dict[str, Any]:
        content = base64.b64encode(values.tobytes()).decode()
        return {"dtype": values.dtype.str, "shape": values.shape, "replicate_0": content}

    outputs = {name: output(values) for name, values in identity.first.items()}
    manifest = {"format": FORMAT, "seed": identity.seed, "dtype": identity.dtype, "outputs": outputs}
    return json.dumps(manifest, indent=2).encode() + b"\n"


def _decode(content: bytes, path: Path) -> tuple[Identity, str]:
    """The stored study and its stamp, which ignores layout: line endings change when folders are copied."""
    try:
        manifest = json.loads(content)
        if manifest["format"] == FORMAT:
            first = {
                name: np.frombuffer(base64.b64decode(o["replicate_0"]), o["dtype"]).reshape(o["shape"])
                for name, o in manifest["outputs"].items()
            }
            stamp = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
            return Identity(manifest["seed"], manifest["dtype"], first), stamp
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is damaged or does not describe a study: use another folder.") from None
    raise ValueError(f"{path} has format {manifest['format']}, but this jaxrbf reads {FORMAT}: upgrade it.")
