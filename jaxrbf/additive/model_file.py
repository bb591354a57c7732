"""The model file: a zip archive of one JSON header and NumPy arrays. See docs/model-files.md."""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxrbf.additive.migration import migrated
from jaxrbf.additive.model import Facts, Model, TermResults
from jaxrbf.additive.training import Evidence, Statistics
from jaxrbf.data.calendar import Calendar
from jaxrbf.data.columns import Column
from jaxrbf.data.design import Design, Part
from jaxrbf.robust.losses import LOSSES
from jaxrbf.runtime.atomic import atomic_write
from jaxrbf.smooth.algebra.tables import TermTable
from jaxrbf.smooth.families import FAMILIES
from jaxrbf.smooth.inference.terms import LevelErrors, TensorErrors
from jaxrbf.smooth.inference.uncertainty import Uncertainty
from jaxrbf.smooth.predictor import Predictor

FORMAT = 4
_HEADER = "model.json"
# The schema. It changes only with the format, whatever becomes of the classes that it is read into.
_FACTS = (
    "response",
    "method",
    "loss",
    "tuning",
    "dtype",
    "device",
    "n_rows",
    "n_dropped",
    "gaps",
    "n_iter",
    "converged",
    "transform",
    "family",
    "labels",
    "classifies",
)
_COLUMN = ("name", "kind", "holds", "levels", "admits_new", "zone")
_TERM = ("name", "kind", "columns", "transform", "period", "calendar", "sides", "hidden")
_STATISTICS = ("deviance", "r_squared", "n_outliers", "n_above", "findings")
_SMOOTHNESS = ("bandwidth", "degree", "warp", "edf")
_CURVES = ("nodes", "values", "noise_nodes", "log_noise", "noise_limits", "slack", "reach")
_BANDS = (
    "functions",
    "owner",
    "covariance",
    "bias",
    "p_values",
    "residual_df",
    "correlation",
    "departure",
    "widening",
)
_GRID = ("term", "sides", "values", "mass")
_GRID_NODES = ("down_nodes", "across_nodes")
_GRID_ERRORS: dict[int, tuple[Any, tuple[str, ...]]] = {  # by the number of its sides
    1: (LevelErrors, ("loadings", "variances", "alone", "deviation")),
    2: (TensorErrors, ("down", "across", "means", "start")),
}
_ATTRIBUTES = {"slack": "inflation", "reach": "range", "alone": "conditional"}  # where the names differ


def write_model(
    path: str | os.PathLike[str], model: Model, evidence: Evidence, estimator: dict[str, Any]
) -> None:
    header = {
        "format": FORMAT,
        "estimator": _plain(estimator),
        "facts": _fields(model.facts, _FACTS),
        "columns": [_fields(column, _COLUMN) for column in model.columns],
        "features": model.features,
        "terms": [_fields(part, _TERM) for part in model.design.parts],
        "grids": len(model.predictor.tables),
        "intercept": model.intercept,
        "scale": model.scale,
        "statistics": _fields(evidence.statistics, _STATISTICS),
    }
    arrays = _fields(model, ("limits", "origin")) | _fields(model.smoothness, _SMOOTHNESS)
    arrays |= _fields(model.predictor, _CURVES) | _fields(evidence.uncertainty, _BANDS)
    for number, errors in enumerate(evidence.uncertainty.others):
        grid = _fields(errors.table, _GRID) | dict(zip(_GRID_NODES, errors.table.nodes, strict=False))
        grid |= _fields(errors, _GRID_ERRORS[len(errors.table.sides)][1])
        arrays |= {f"grid{number}/{name}": values for name, values in grid.items()}
    arrays |= {f"family/{name}": getattr(model.family, field) for name, field in model.family.stored.items()}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(values), allow_pickle=False)
        archive.writestr(_HEADER, json.dumps(header, indent=1))


def read_model(path: str | os.PathLike[str]) -> tuple[Model, Evidence, dict[str, Any]]:
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            header = json.loads(archive.read(_HEADER))
            if (version := header["format"]) <= FORMAT:
                arrays = {  # reading a member whole is what verifies its checksum
                    name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
                    for name in archive.namelist()
                    if name.endswith(".npy")
                }
                return _unpack(*migrated(header, arrays))
        except Exception as error:  # damage can surface in any of the zip, deflate, JSON and array readers
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a jaxrbf model file ({error})."
            ) from None
    raise ValueError(
        f"{os.fspath(path)} has format {version}, newer than this jaxrbf reads ({FORMAT}): upgrade jaxrbf."
    )


def _unpack(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> tuple[Model, Evidence, dict[str, Any]]:
    def named(names: tuple[str, ...], folder: str = "") -> dict[str, np.ndarray]:
        return {_ATTRIBUTES.get(name, name): arrays[folder + name] for name in names}

    others = []
    for folder in (f"grid{number}/" for number in range(header["grids"])):
        kind, names = _GRID_ERRORS[len(arrays[f"{folder}sides"])]
        nodes = tuple(arrays[folder + name] for name in _GRID_NODES if folder + name in arrays)
        others.append(kind(TermTable(nodes=nodes, **named(_GRID, folder)), **named(names, folder)))

    facts = Facts(**header["facts"])
    parameters = {field: arrays[f"family/{name}"] for name, field in FAMILIES[facts.family].stored.items()}
    family = FAMILIES[facts.family](loss=LOSSES[facts.loss](facts.tuning), **parameters)  # type: ignore[call-arg]
    model = Model(
        facts=replace(facts, labels=tuple(facts.labels)),
        family=family,
        columns=tuple(
            Column(**{**column, "levels": tuple(column["levels"])}) for column in header["columns"]
        ),
        features=tuple(header["features"]),
        design=Design(tuple(map(_part, header["terms"])), len(header["columns"])),
        intercept=float(header["intercept"]),
        scale=float(header["scale"]),
        smoothness=TermResults(**named(_SMOOTHNESS)),
        curves=Predictor(**named(_CURVES), tables=tuple(errors.table for errors in others)),
        **named(("limits", "origin")),
    )
    terms = len(model.design.parts)
    if len(model.columns) != model.limits.shape[1] or not terms == len(model.origin) == len(arrays["nodes"]):
        raise ValueError("its arrays do not match its columns")
    uncertainty = Uncertainty(
        nodes=arrays["nodes"],
        unit=family.unit(model.scale),
        others=tuple(others),
        **named(_BANDS),
    )
    return model, Evidence(Statistics(**header["statistics"]), uncertainty), header["estimator"]


def _part(term: dict[str, Any]) -> Part:
    typed: dict[str, Any] = {name: tuple(term[name]) for name in ("columns", "sides")}
    typed["calendar"] = term["calendar"] and Calendar(*term["calendar"])
    return Part(**term | typed)


def _fields(record: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(record, _ATTRIBUTES.get(name, name)) for name in names}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
