"""``read_jets`` and ``open_jets``."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import awkward as ak
import fsspec
import numpy as np

from skjet._jets.blocks import Blocks
from skjet._jets.events import Events
from skjet._jets.stream import FileBackedJets
from skjet.io._file import JetFile, is_untyped
from skjet.io._layouts.layout import LENGTH_UNITS, MOMENTUM_UNITS, Request

Paths = str | os.PathLike | Sequence[str | os.PathLike]

_BLOCKS_PER_BUFFER = 8
_EAGER_BUFFER = 1 << 18


def read_jets(
    paths: Paths | Mapping[Any, Paths], collection: str | None = None, **options: Any
) -> tuple[ak.Array, np.ndarray | None]:
    """Read jets and their labels into memory, in GeV and mm.

    The format is recognised from the contents. The parameters are those of :func:`open_jets`.

    Returns
    -------
    X : ak.Array
        Canonical jets, in the order of the files. Weights, if any, are in ``X.weight``.
    y : ndarray or None

    Examples
    --------
    >>> from skjet.datasets import top_sample_path
    >>> from skjet.io import read_jets
    >>> X, y = read_jets(top_sample_path())
    >>> X.constituents.fields, len(y)
    (['px', 'py', 'pz', 'E', 'pdgId', 'charge'], 6000)
    """
    options.setdefault("buffer_size", _EAGER_BUFFER)
    X, y = open_jets(paths, collection, **options)
    return X.load(), y


def open_jets(
    paths: Paths | Mapping[Any, Paths],
    collection: str | None = None,
    *,
    fields: Mapping[str, str] | None = None,
    keep: str | Sequence[str] = (),
    label: str | Sequence[str] | None = "auto",
    weight: str | None = "auto",
    tree: str | None = None,
    momentum_unit: str | None = None,
    length_unit: str | None = None,
    storage_options: dict | None = None,
    buffer_size: int = 1 << 15,
) -> tuple[FileBackedJets, np.ndarray | None]:
    """Read the labels, and leave the jets in their files until an estimator needs them.

    Parameters
    ----------
    paths : path, pattern or URL; a list of them; or a dict from class to those
        With a dict, its keys are the labels. A pattern's matches are taken in sorted order.
    collection : str, optional
        The jets, such as ``"FatJet"``, or the prefix of the particles' columns.
    fields : dict, optional
        The column of each field, where the names are not recognised:
        ``{"pt": "trk_pt", "eta": "trk_eta", "phi": "trk_phi", "jet_mass": "m"}``.
        The field ``"mask"`` is false for padding. With a whole momentum of the particles, only
        their energy and the jet's momentum are still looked for; otherwise all that is recognised.
    keep : str or sequence of str, default=()
        Further columns to read, by name or pattern.
    label : str, list of str or None, default="auto"
        A column, or one-hot columns.
    weight : str or None, default="auto"
        The column that becomes ``X.weight``. If you name it, it is the default ``sample_weight``
        of skjet's classifiers, scorers, reports and plots.
    tree : str, optional
        The ROOT tree or HDF5 group, where there are several.
    momentum_unit : {"GeV", "MeV", "TeV"}, optional
    length_unit : {"mm", "cm", "um"}, optional
        The files' units. By default those of the recognised format, or else GeV and mm.
    storage_options : dict, optional
        For fsspec.
    buffer_size : int, default=32768
        How many jets training shuffles at a time. Memory is proportional to it.

    Returns
    -------
    X : FileBackedJets
    y : ndarray or None
    """
    _check_unit("momentum_unit", momentum_unit, MOMENTUM_UNITS)
    _check_unit("length_unit", length_unit, LENGTH_UNITS)
    if not isinstance(buffer_size, Integral) or buffer_size < 1:
        raise ValueError(f"buffer_size must be a positive number of jets; got {buffer_size!r}.")
    keep = [keep] if isinstance(keep, str) else list(keep)
    request = Request(collection, fields, keep, label, weight, tree, momentum_unit, length_unit)
    by_class = isinstance(paths, Mapping)
    if by_class:
        request = replace(request, label=None)
    groups = paths.items() if isinstance(paths, Mapping) else [(None, paths)]
    found = [(name, file) for name, group in groups for file in expand(group, storage_options)]
    _check_distinct([_real_name(file) for _, file in found])

    files: list[JetFile] = []
    labels, n_events = [], 0
    for name, source in found:
        if len(found) > 1 and is_untyped(source.fs, source.path):
            continue
        file, y = JetFile.scan(source.fs, source.path, request, buffer_size // _BLOCKS_PER_BUFFER)
        file.first_event, n_events = n_events, n_events + int(file.entry_edges[-1])
        files.append(file)
        labels.append(np.full(file.edges[-1], name) if by_class else y)
        _check_agreement(files[0], file, labels[0], labels[-1])
    if not files:
        raise ValueError("All the files are empty.")
    events = None
    if files[0].jets_per_event is not None:
        counts = np.concatenate([file.jets_per_event for file in files])
        events = Events(counts, source=repr([file.stamp for file in files]).encode())
    X = FileBackedJets(Blocks(files), int(buffer_size), events)
    return X, None if labels[0] is None else np.concatenate(labels)


def expand(
    paths: Paths | Mapping[Any, Paths], storage_options: dict | None
) -> list[fsspec.core.OpenFile]:
    if isinstance(paths, Mapping):
        return [file for group in paths.values() for file in expand(group, storage_options)]
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    files = []
    for pattern in map(str, patterns):
        filesystem, path = fsspec.url_to_fs(pattern, **storage_options or {})
        if not (matches := [path] if filesystem.exists(path) else sorted(filesystem.glob(path))):
            raise FileNotFoundError(f"No file matches {pattern!r}.")
        files += [fsspec.core.OpenFile(filesystem, match) for match in matches]
    return files


def _real_name(file: fsspec.core.OpenFile) -> str:
    return os.path.realpath(file.path) if "file" in file.fs.protocol else file.full_name


def _check_unit(name: str, unit: str | None, known: Mapping[str, float]) -> None:
    if unit is not None and unit not in known:
        raise ValueError(f"{name} must be one of {list(known)}; got {unit!r}.")


def _check_distinct(names: list[str]) -> None:
    if not names:
        raise ValueError("No files were given. Pass a path, a pattern or a list of them.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{name} is listed {count} times, so its jets could be both trained and tested on. "
            "Make the patterns distinct."
        )


def _check_agreement(first: JetFile, file: JetFile, first_labels: Any, labels: Any) -> None:
    def contents(file: JetFile, y: np.ndarray | None) -> set[str]:
        kind = "no labels" if y is None else "text labels" if y.dtype.kind in "UO" else "labels"
        return {*file.particle_fields, *file.jet_fields, kind} - {"mask"}

    expected, found = contents(first, first_labels), contents(file, labels)
    if expected != found:
        raise ValueError(
            f"The files disagree: only {first.path} has {sorted(expected - found)}, and only "
            f"{file.path} has {sorted(found - expected)}. Choose what they share with fields=, "
            "label= or weight=None."
        )
