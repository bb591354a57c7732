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
from jaxrbf.additive.model import Facts, Model, Smoothness
from jaxrbf.additive.training import Evidence, Statistics
from jaxrbf.data.calendar import Calendar
from jaxrbf.data.columns import Column
from jaxrbf.data.design import Design, Part
from jaxrbf.runtime.atomic import atomic_write
from jaxrbf.smooth.curves import Tabulated
from jaxrbf.smooth.families import FAMILIES
from jaxrbf.smooth.grids import Grid
from jaxrbf.smooth.inference.gridded import OfLevels, OfProducts
from jaxrbf.smooth.inference.uncertainty import Uncertainty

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
_FAMILY = ("least", "trials", "nudge", "absurd", "binary", "free", "dispersion", "flips", "order", "moments")
_GRID = ("term", "sides", "values", "mass")
_GRID_NODES = ("down_nodes", "across_nodes")
_PRODUCTS = ("down", "across", "means", "start")
_LEVELS = ("loadings", "variances", "alone", "deviation")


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
        "grids": len(model.curves.grids),
        "intercept": model.intercept,
        "scale": model.scale,
        "statistics": _fields(evidence.statistics, _STATISTICS),
    }
    arrays = _fields(model, ("limits", "origin")) | _fields(model.smoothness, _SMOOTHNESS)
    arrays |= _fields(model.curves, _CURVES) | _fields(evidence.uncertainty, _BANDS)
    for number, (grid, doubt) in enumerate(zip(model.curves.grids, evidence.uncertainty.doubts, strict=True)):
        own = _fields(grid, _GRID) | dict(zip(_GRID_NODES, grid.nodes, strict=False))
        own |= _fields(doubt, _PRODUCTS if grid.nodes else _LEVELS)
        arrays |= {f"grid{number}/{name}": values for name, values in own.items()}
    if model.family is not None:
        arrays |= {f"family/{name}": values for name, values in _fields(model.family, _FAMILY).items()}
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
        return {name: arrays[folder + name] for name in names}

    grids, doubts = [], list[Any]()
    for folder in (f"grid{number}/" for number in range(header["grids"])):
        crossed = len(arrays[f"{folder}sides"]) == 2
        grids.append(Grid(nodes=tuple(named(_GRID_NODES * crossed, folder).values()), **named(_GRID, folder)))
        doubts.append(
            OfProducts(**named(_PRODUCTS, folder)) if crossed else OfLevels(**named(_LEVELS, folder))
        )

    facts = Facts(**header["facts"])
    family = FAMILIES[facts.family](**named(_FAMILY, "family/")) if facts.family != "gaussian" else None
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
        smoothness=Smoothness(**named(_SMOOTHNESS)),
        curves=Tabulated(**named(_CURVES), grids=tuple(grids)),
        **named(("limits", "origin")),
    )
    terms = len(model.design.parts)
    if len(model.columns) != model.limits.shape[1] or not terms == len(model.origin) == len(arrays["nodes"]):
        raise ValueError("its arrays do not match its columns")
    uncertainty = Uncertainty(
        nodes=arrays["nodes"],
        scale=1.0 if family else model.scale,
        grids=tuple(grids),
        doubts=tuple(doubts),
        **named(_BANDS),
    )
    return model, Evidence(Statistics(**header["statistics"]), uncertainty), header["estimator"]


def _part(term: dict[str, Any]) -> Part:
    typed: dict[str, Any] = {name: tuple(term[name]) for name in ("columns", "sides")}
    typed["calendar"] = term["calendar"] and Calendar(*term["calendar"])
    return Part(**term | typed)


def _fields(record: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
