"""`load`: the results of a stored study, without its functions."""

import os
import warnings
from pathlib import Path

import numpy as np

from jaxrbf.simulation.folder import StudyFolder, UnusableChunk, chunk_files
from jaxrbf.simulation.results import Results, report_failures


def load(folder: str | os.PathLike[str]) -> Results:
    """The results that `simulate` kept in this folder. Nothing is run, and the folder is only read.

    Each stored replicate is one row, in order. Warnings name any that are missing, which have no row.
    """
    study = StudyFolder(Path(folder).expanduser())
    files, chunks = chunk_files(study.path), []
    for file in files:
        try:
            chunks.append((file, study.load(file)))
        except UnusableChunk as error:
            warnings.warn(f"{error}: it is left out.", stacklevel=2)
    if not chunks:
        raise ValueError(f"The study in {study.path} has no finished replicate that can be read.")

    stored = np.unique(np.concatenate([np.arange(file.start, file.stop) for file, _ in chunks]))
    results, done = study.identity.zeros(len(stored)), np.zeros(len(stored), bool)
    for file, chunk in chunks:
        rows = np.searchsorted(stored, file.start) + np.arange(file.stop - file.start)
        again = done[rows]
        if not all(study.identity.close(results[name][rows[again]], chunk[name][again]) for name in chunk):
            warnings.warn(
                f"{file.path} disagrees with an earlier chunk within replicates "
                f"{_span(file.start, file.start + again.sum())}, and its values are used.",
                stacklevel=2,
            )
        for name, values in chunk.items():
            results[name][rows] = values
        done[rows] = True

    edges = np.concatenate([[-1], stored, [max(file.stop for file in files)]])
    if gaps := [_span(edges[i] + 1, edges[i + 1]) for i in np.flatnonzero(np.diff(edges) > 1)]:
        warnings.warn(
            f"Replicates {', '.join(gaps)} are missing from {study.path}. The other {len(stored)} follow one "
            "another in the results, so after a gap a row's number is not its replicate's.",
            stacklevel=2,
        )
    report_failures(results)
    return results


def _span(start: int, stop: int) -> str:
    return f"{start} to {stop - 1}" if stop - start > 1 else str(start)
