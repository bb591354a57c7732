"""The model file: a zip archive of one JSON header and NumPy arrays. See docs/model-files.md."""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from jaxrbf.additive.model import Facts, Model
from jaxrbf.additive.training import Evidence, Statistics
from jaxrbf.core.smooth import Curves
from jaxrbf.data.columns import Column
from jaxrbf.data.problem import Solution
from jaxrbf.inference import Uncertainty
from jaxrbf.runtime.atomic import atomic_write

FORMAT = 1
_HEADER = "model.json"
_RECORDS = {record.__name__: record for record in (Solution, Curves, Uncertainty)}


def write_model(
    path: str | os.PathLike[str], model: Model, evidence: Evidence, estimator: dict[str, Any]
) -> None:
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        arrays = {
            "limits": model.limits,
            "origin": model.origin,
            "solution": model.solution,
            "noise": model.noise,
            "uncertainty": evidence.uncertainty,
        }
        header = {
            "format": FORMAT,
            "estimator": _plain(estimator),
            "facts": asdict(model.facts),
            "columns": [asdict(column) for column in model.columns],
            "intercept": model.intercept,
            "statistics": evidence.statistics._asdict(),
            "arrays": {name: _store(archive, name, value) for name, value in arrays.items()},
        }
        archive.writestr(_HEADER, json.dumps(header, indent=1))


def read_model(path: str | os.PathLike[str]) -> tuple[Model, Evidence, dict[str, Any]]:
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            header = json.loads(archive.read(_HEADER))
            if (version := header["format"]) <= FORMAT:
                return _unpack(archive, header)
        except Exception as error:  # damage can surface in any of the zip, deflate, JSON and array readers
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a jaxrbf model file ({error})."
            ) from None
    raise ValueError(
        f"{os.fspath(path)} has format {version}, newer than this jaxrbf reads ({FORMAT}): upgrade jaxrbf."
    )


def _unpack(archive: zipfile.ZipFile, header: dict[str, Any]) -> tuple[Model, Evidence, dict[str, Any]]:
    arrays = {name: _restore(archive, entry) for name, entry in header["arrays"].items()}
    evidence = Evidence(Statistics(**header["statistics"]), arrays.pop("uncertainty"))
    columns = tuple(Column(**{**column, "levels": tuple(column["levels"])}) for column in header["columns"])
    model = Model(Facts(**header["facts"]), columns, intercept=float(header["intercept"]), **arrays)
    if not model.limits.shape == model.origin.shape == (2, len(columns)):
        raise ValueError("its arrays do not match its columns")
    return model, evidence, header["estimator"]


def _store(archive: zipfile.ZipFile, name: str, value: Any) -> Any:
    """Write an array, or a record of them, and return the header's entry for it."""
    if value is None:
        return None
    if type(value) in _RECORDS.values():
        fields = {key: _store(archive, f"{name}/{key}", item) for key, item in value._asdict().items()}
        return {"record": type(value).__name__, "fields": fields}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.save(member, np.asarray(value), allow_pickle=False)
    return f"{name}.npy"


def _restore(archive: zipfile.ZipFile, entry: Any) -> Any:
    if isinstance(entry, dict):
        return _RECORDS[entry["record"]](**{key: _restore(archive, e) for key, e in entry["fields"].items()})
    # Reading a member whole is what verifies its checksum.
    return None if entry is None else np.load(io.BytesIO(archive.read(entry)), allow_pickle=False)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
