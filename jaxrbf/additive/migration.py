"""A model file of an earlier format, as the header and the arrays of the present one."""

from typing import Any

import numpy as np

from jaxrbf.smooth.inference.shape import DEVIATES

_FAR = 1e6  # ranges

Contents = tuple[dict[str, Any], dict[str, Any]]


def migrated(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Contents:
    for step in (_from_format_1, _from_format_2, _from_format_3)[header["format"] - 1 :]:
        header, arrays = step(header, arrays)
    return header, arrays


def _from_format_3(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Contents:
    """It had one term for each column, and a Gaussian response."""
    plain = {"transform": "", "period": 0.0, "calendar": None, "sides": [], "hidden": False}
    columns = header["columns"]
    terms = [
        {"name": one["name"], "kind": one["kind"], "columns": [j]} | plain for j, one in enumerate(columns)
    ]
    estimator = header["estimator"] | {
        "parameters": header["estimator"]["parameters"] | {"family": "gaussian"}
    }
    added = {"features": [one["name"] for one in columns], "terms": terms, "grids": 0, "estimator": estimator}
    return header | added, arrays | {"reach": np.full((len(columns), 2), [-np.inf, np.inf]).T}


def _from_format_2(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Contents:
    """Its errors were independent and normal, and its noise within a factor of 30 of the typical one."""
    added = {
        "noise_limits": np.log(30) * np.array([-1, 1]),
        "correlation": np.zeros(len(arrays["nodes"])),
        "departure": np.zeros(len(DEVIATES)),
        "widening": np.zeros(arrays["nodes"].shape),
    }
    return header | {"statistics": header["statistics"] | {"n_above": None, "findings": []}}, arrays | added


def _from_format_1(header: dict[str, Any], old: dict[str, np.ndarray]) -> Contents:
    """Its noise went on straight beyond the nodes, and now stays level: so those tables get far nodes."""
    nodes, values, slack = (
        old[f"solution/curves/{name}"].astype(float) for name in ("nodes", "values", "slack")
    )
    # The noise was fitted to the same rows at the same resolution, and so has the same nodes.
    log_noise = old.get("noise/values", 0 * values).astype(float)
    reach = _FAR * np.ptp(nodes, axis=1, keepdims=True) * [-1, 1]
    steps = np.diff(nodes)[:, [0, -1]]
    reach = np.where(np.isfinite(reach), reach, 0)

    def extended(table: np.ndarray) -> np.ndarray:
        ends = table[:, [0, -1]] + np.diff(table)[:, [0, -1]] / np.where(steps > 0, steps, np.inf) * reach
        return np.hstack([ends[:, :1], table, ends[:, 1:]])

    arrays = {
        "limits": old["limits"],
        "origin": old["origin"].sum(axis=0, dtype=float),
        **{name: old[f"solution/{name}"].astype(float) for name in ("bandwidth", "degree", "warp", "edf")},
        "nodes": nodes,
        "values": values,
        "noise_nodes": extended(nodes),
        "log_noise": extended(log_noise),
        "slack": extended(slack),
        **{
            name: old[f"uncertainty/{name}"]
            for name in ("functions", "owner", "covariance", "bias", "p_values", "residual_df")
        },
    }
    facts = header["facts"] | {
        "n_iter": int(old["solution/n_iter"]),
        "converged": bool(old["solution/converged"]),
    }
    return header | {"facts": facts, "scale": float(old["solution/scale"])}, arrays
