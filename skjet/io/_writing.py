"""Scores into ROOT and Parquet files."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import awkward as ak
import numpy as np
import uproot
from joblib import Parallel, delayed

from skjet._jets.flat import BadJetsError, FlatJets
from skjet._utils.atomic import replacing
from skjet.io._events import event_sizes, to_events
from skjet.io._inputs import collections_of
from skjet.io._outputs import no_outputs, outputs_of
from skjet.io._paths import Paths, expand
from skjet.io._reading import check_errors, open_jets, report

_SUFFIXES = (".root", ".parquet")
_ENTRIES_PER_BASKET = 1 << 18


def write_scores(
    path: str | os.PathLike, X: Any, scores: Mapping[str, Any], *, overwrite: bool = False
) -> None:
    """Write values of each jet to a ROOT or Parquet file, in the nesting that the jets came in.

    Jets from events give one entry for each event, so that the file lines up with its source as a
    friend tree; a jet that was selected away gets NaN, or −1, 0 or False by type, as does a masked
    value. Other jets give one entry for each jet of ``X``.

    Parameters
    ----------
    path : path ending in ``.root`` or ``.parquet``
        The ROOT tree is called ``Scores``.
    X : jets
    scores : dict or DataFrame
        Each column's name and its number for every jet of ``X``.
    overwrite : bool, default=False
    """
    path = _check_output(Path(path), overwrite)
    if not hasattr(scores, "items") or not len(scores.keys()):
        raise TypeError("scores must name its columns, as in {'score': values}.")
    columns = {str(name): _filled(values) for name, values in scores.items()}
    for name, values in columns.items():
        if values.shape != (len(X),) or values.dtype.kind not in "biuf":
            raise ValueError(
                f"{name!r} must be one number for each of the {len(X)} jets, but is {values.dtype} "
                f"of shape {values.shape}. Give each class a column of its own."
            )
    table = ak.Array(columns)
    if event_sizes(X) is not None:
        table = ak.Array(
            {n: ak.fill_none(to_events(X, x), _absent(x.dtype)) for n, x in columns.items()}
        )
    with replacing(path) as temporary:
        if path.suffix == ".root":
            _write_tree(temporary, table)
        else:
            ak.to_parquet(table, temporary, extensionarray=False)


def score_files(
    estimator: Any,
    paths: Paths,
    folder: str | os.PathLike,
    *,
    suffix: str = ".root",
    n_jobs: int | None = None,
    overwrite: bool = False,
    errors: str = "raise",
    **options: Any,
) -> list[Path]:
    """Write the predictions for each file's jets to ``<folder>/<name>_scores<suffix>``.

    A classifier gives ``score_<class>`` and, for working points, ``passes_<name>``. A regressor
    gives ``value`` and ``quantile_<percent>``, followed by ``_0``, ``_1`` and so on for several
    targets. Each task on whole jets gives such columns too, after ``<task>_``.
    :func:`write_scores` lays them out. A jet gets NaN, and passes nothing, if it has no particles
    that the estimator reads, or if it is skipped or not selected.
    The files are shared out by joblib, so
    ``joblib.parallel_config(backend="dask")`` runs them on a Dask cluster.

    Parameters
    ----------
    estimator : fitted classifier or regressor
        The files are read with ``inputs_of=estimator``.
    paths : path, pattern or URL, or a list of them
    folder : path
    suffix : {".root", ".parquet"}, default=".root"
    n_jobs : int, optional
    overwrite : bool, default=False
    errors : {"raise", "skip"}, default="raise"
        With ``"skip"``, a warning reports the jets that are invalid or that the estimator refuses.
    **options
        For :func:`open_jets`, such as ``collection``.

    Returns
    -------
    outputs : list of Path
        In the order of the inputs.
    """
    check_errors(errors)
    inputs = expand(paths, options.get("storage_options"))
    folder = Path(folder).resolve()
    outputs = [folder / f"{PurePosixPath(file.path).stem}_scores{suffix}" for file in inputs]
    if len(set(outputs)) < len(outputs):
        raise ValueError(
            "Some files share a name. Score each source folder into a folder of its own."
        )
    for output in outputs:
        _check_output(output, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    options = {"inputs_of": estimator, "label": None, "weight": None} | options
    reports = Parallel(n_jobs)(
        delayed(_score_file)(estimator, file.url, output, errors == "skip", options)
        for file, output in zip(inputs, outputs, strict=True)
    )
    report([line for lines in reports for line in lines])
    return outputs


def _score_file(
    estimator: Any, url: str, output: Path, skip: bool, options: dict[str, Any]
) -> list[str]:
    X, _ = open_jets(url, **options)
    everything = X._with(_selection=range(X.blocks.edges[-1]))
    reports: list[str] = []
    columns = _unfilled(no_outputs(estimator), len(everything))
    for numbers, (rows, scores) in X._skipping(
        partial(_scores, estimator), reports if skip else None
    ):
        columns = columns or _unfilled(scores, len(everything))
        for name, values in scores.items():
            columns[name][numbers[rows]] = values
    columns = columns or {"value": np.full(len(everything), np.nan)}
    write_scores(output, everything, columns, overwrite=True)
    return reports


def _scores(estimator: Any, jets: FlatJets) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The rows of the jets that have any particles for the estimator, and their columns."""
    read = collections_of(estimator)
    rows = np.flatnonzero(sum(x.counts for name, x in jets.collections.items() if name in read))
    if not len(rows):
        return rows, {}
    try:
        return rows, outputs_of(estimator, jets.take(rows).to_awkward())
    except ValueError as error:
        if (bad := BadJetsError.of(error)) is None:
            raise
        raise bad.among(rows) from error


def _unfilled(like: Mapping[str, np.ndarray], n_jets: int) -> dict[str, np.ndarray]:
    return {n: np.full(n_jets, False if x.dtype == bool else np.nan) for n, x in like.items()}


def _filled(values: Any) -> np.ndarray:
    values = ak.to_numpy(values) if isinstance(values, ak.Array) else values
    if np.ma.isMaskedArray(values) and values.dtype.kind in "biuf":
        values = values.filled(_absent(values.dtype))
    return np.ascontiguousarray(values)


def _absent(dtype: np.dtype) -> np.generic:
    return dtype.type({"f": np.nan, "i": -1}.get(dtype.kind, 0))


def _check_output(path: Path, overwrite: bool) -> Path:
    if path.suffix not in _SUFFIXES:
        raise ValueError(f"{path} must end in one of {_SUFFIXES}, which chooses the format.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")
    return path


def _write_tree(path: Path, table: ak.Array) -> None:
    with uproot.recreate(path) as file:
        types = {name: table[name].type.content for name in table.fields}
        tree = file.mktree("Scores", types)
        for start in range(0, len(table), _ENTRIES_PER_BASKET):
            tree.extend({name: table[name][start : start + _ENTRIES_PER_BASKET] for name in types})
