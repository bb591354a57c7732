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
from typing import Any, NamedTuple

import numpy as np

from jaxrbf.runtime.atomic import atomic_write
from jaxrbf.simulation.results import Results

FORMAT = 1
_MANIFEST = "study.json"
_STAMP = "study.sha256"
_CHUNK = re.compile(r"chunk-(\d+)-(\d+)\.npz")
# Room for another machine's rounding when replicate 0 is computed again.
_TOLERANCE = {"float64": 1e-6, "float32": 1e-4}


class Identity(NamedTuple):
    """What tells one study from another."""

    seed: int
    dtype: str
    first: dict[str, np.ndarray]  # the outputs of replicate 0

    def outputs(self) -> str:
        return ", ".join(f"{name}: {a.dtype}{list(a.shape)}" for name, a in sorted(self.first.items()))

    def difference(self, new: "Identity") -> str | None:
        for what, ours, theirs in [
            ("seed is", self.seed, new.seed),
            ("dtype is", self.dtype, new.dtype),
            ("outputs are", f"({self.outputs()})", f"({new.outputs()})"),
        ]:
            if ours != theirs:
                return f"its {what} {ours}, not {theirs}"
        for name, values in self.first.items():
            if not _close(values, new.first[name], _TOLERANCE[self.dtype]):
                return f"its replicate 0 has another value of {name!r}"
        return None


class StudyFolder:
    """A folder that is new, or holds this study. Any other is refused."""

    def __init__(self, path: Path, identity: Identity) -> None:
        self.path, self.names = path, list(identity.first)
        if path.exists() and not path.is_dir():
            raise ValueError(f"out must be a folder, but {path} is a file.")
        path.mkdir(parents=True, exist_ok=True)
        if not (path / _MANIFEST).exists():
            if self._chunk_files():
                raise ValueError(
                    f"{path} holds chunks but no {_MANIFEST}: restore it, or use another folder."
                )
            with atomic_write(path / _MANIFEST) as file:
                file.write(_encode(identity))
        manifest = (path / _MANIFEST).read_bytes()
        stored, self.stamp = _decode(manifest, path / _MANIFEST)
        if difference := stored.difference(identity):
            raise ValueError(f"{path} holds another study ({difference}): use another folder.")

    def write(self, start: int, stop: int, chunk: Results) -> None:
        path = self.path / f"chunk-{start:09d}-{stop:09d}.npz"
        with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_STAMP, self.stamp)
            for name, values in chunk.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, values, allow_pickle=False)

    def read(self, replicates: int) -> Iterator[tuple[int, int, Results]]:
        """The start, stop and results of each sound chunk, as far as `replicates` reaches."""
        for start, stop, path in self._chunk_files():
            if start < replicates and (chunk := self._load(path, stop - start)):
                stop = min(stop, replicates)
                yield start, stop, {name: values[: stop - start] for name, values in chunk.items()}

    def _chunk_files(self) -> list[tuple[int, int, Path]]:
        matches = [(_CHUNK.fullmatch(path.name), path) for path in self.path.iterdir()]
        return sorted((int(match[1]), int(match[2]), path) for match, path in matches if match)

    def _load(self, path: Path, size: int) -> Results | None:
        content = io.BytesIO(path.read_bytes())  # a file that cannot be read just now is not a damaged one
        stamp, chunk = self.stamp, {}
        with suppress(zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError):
            archive = zipfile.ZipFile(content)
            if all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist()):
                stamp = archive.read(_STAMP).decode()
                chunk = {name: np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in self.names}
        if stamp != self.stamp:
            raise ValueError(f"{path} belongs to another study: move it away.")
        if chunk and all(len(values) == size for values in chunk.values()):
            return chunk
        aside = path.replace(path.with_suffix(".damaged"))
        warnings.warn(
            f"{path} is damaged: it is now {aside.name}, and its replicates run again.", stacklevel=2
        )
        return None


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


def _close(stored: np.ndarray, new: np.ndarray, tolerance: float) -> bool:
    if stored.dtype.kind in "biu":
        return np.array_equal(stored, new)
    sizes = np.abs(stored[np.isfinite(stored)])
    typical = np.median(sizes) if sizes.size else 0
    return np.allclose(new, stored, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
