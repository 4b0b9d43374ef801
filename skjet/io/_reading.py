"""``read_jets`` and ``open_jets``."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import awkward as ak
import numpy as np

from skjet._expressions import Expression
from skjet._jets.blocks import SKIP, Blocks
from skjet._jets.events import Events
from skjet._jets.fields import MASK
from skjet._jets.flat import COLLECTION, BadJetsError, FlatJets
from skjet._jets.layouts.request import Request
from skjet._jets.per_jet import WEIGHT
from skjet._jets.stream import FileBackedJets
from skjet.io._file import Choices, JetFile, Scan, is_untyped, number_saved_events
from skjet.io._inputs import request_for, tree_of
from skjet.io._labels import Label
from skjet.io._paths import Paths, Source, check_distinct, expand

_BLOCKS_PER_BUFFER = 8
EAGER_BUFFER = 1 << 18
_PROBED_JETS = 1024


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
    options.setdefault("buffer_size", EAGER_BUFFER)
    X, y = open_jets(paths, collection, **options)
    return X.load(), y


def open_jets(
    paths: Paths | Mapping[Any, Paths],
    collection: str | None = None,
    *,
    inputs_of: Any = None,
    other_collections: Mapping[str, str] | None = None,
    fields: Mapping[str, str | None] | None = None,
    keep: str | Sequence[str] = (),
    label: Label = "auto",
    weight: str | None = "auto",
    where: str | None = None,
    errors: str = "raise",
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
    inputs_of : fitted estimator, optional
        Read the collections and fields that it needs. A model from a :class:`WeaverConfig` gets
        that configuration's variables, and ``fields`` gives columns or expressions for them.
    other_collections : dict, optional
        The prefix of each further collection, by the name that it is to have: ``{"sv": "sv"}``.
    fields : dict, optional
        The column of each field, where the names are not recognised:
        ``{"pt": "trk_pt", "eta": "trk_eta", "phi": "trk_phi", "jet_mass": "m"}``.
        The field ``"mask"`` is false for padding, ``"sv.pt"`` belongs to the collection ``sv``,
        and None leaves a field out.
    keep : str or sequence of str, default=()
        Further columns to read, by name or pattern.
    label : str, list, dict or None, default="auto"
        A column or expression; or one of those for each class, of which one is true for each jet.
    weight : str or None, default="auto"
        The column or expression that becomes ``X.weight``, the default ``sample_weight`` of
        skjet's estimators, scorers, reports and plots.
    where : str, optional
        An expression that selects jets, such as ``"(jet_pt > 30) & (abs(jet_eta) < 2.4)"``.
    errors : {"raise", "skip"}, default="raise"
        With ``"skip"``, jets that are invalid or have no label are left out, and a warning
        reports them. All jets are then read once, to find them.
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
    check_errors(errors)
    if not isinstance(buffer_size, Integral) or buffer_size < 1:
        raise ValueError(f"buffer_size must be a positive number of jets; got {buffer_size!r}.")
    keep = [keep] if isinstance(keep, str) else list(keep)
    request = Request(
        collection, other_collections or {}, fields or {}, keep, momentum_unit, length_unit
    )
    by_class = isinstance(paths, Mapping)
    selection = None if where is None else Expression(where)
    choices = Choices(request, None if by_class else label, weight, selection)
    found = _sources(paths, tree, storage_options)
    found = [(name, x) for name, x in found if len(found) == 1 or not is_untyped(x)]
    if not found:
        raise ValueError("All the files are empty.")
    if inputs_of is not None:
        found = [(name, x._replace(tree=x.tree or tree_of(inputs_of))) for name, x in found]
        probe = partial(_first_file, found[0][1])
        choices = choices._replace(request=request_for(inputs_of, request, probe))

    scans: list[Scan] = []
    n_events = 0
    for name, source in found:
        scan = JetFile.scan(source, choices, buffer_size // _BLOCKS_PER_BUFFER, n_events)
        n_events += int(scan.file.entry_edges[-1])
        scans.append(scan._replace(labels=np.full(scan.file.edges[-1], name)) if by_class else scan)
        _check_agreement(scans[0], scans[-1])
    number_saved_events(scans)
    files, events = [scan.file for scan in scans], None
    if files[0].jets_per_event is not None:
        counts = np.concatenate([file.jets_per_event for file in files])
        events = Events(counts, source=repr([file.stamp for file in files]).encode())
    X = FileBackedJets(Blocks(files), int(buffer_size), events)

    reports: list[str] = []
    kept = np.concatenate(
        [_labelled(scan, reports if errors == "skip" else None) for scan in scans]
    )
    X, y = X if kept.all() else X[kept], _joined_labels(scans)
    if errors == "skip":
        X = X._with(_selection=np.concatenate([n for n, _ in X._skipping(_weighed, reports)]))
        report(reports)
    return X, None if y is None else y if len(X) == len(y) else y[X._numbers()]


def _first_file(source: Source, request: Request) -> FileBackedJets:
    scan = JetFile.scan(source, Choices(request, None, None, None), _PROBED_JETS, 0)
    return FileBackedJets(Blocks([scan.file]), _PROBED_JETS, None)


def check_errors(errors: str) -> None:
    if errors not in ("raise", "skip"):
        raise ValueError(f"errors must be 'raise' or 'skip'; got {errors!r}.")


def report(reports: list[str]) -> None:
    if reports:
        warnings.warn("\n".join(reports), stacklevel=3)


def _sources(
    paths: Paths | Mapping[Any, Paths], tree: str | None, storage_options: dict | None
) -> list[tuple[Any, Source]]:
    """Each file, and its class if ``paths`` gives one."""
    found = []
    for name, group in paths.items() if isinstance(paths, Mapping) else [(None, paths)]:
        if str(name).lower().endswith(".root") and not str(group).lower().count(".root"):
            raise ValueError(
                f"A dict maps each class to its files, not a file to its tree. Pass "
                f"{f'{name}:{group}'!r}, or the file with tree={group!r}."
            )
        for source in expand(group, storage_options):
            if tree and source.tree not in (None, tree):
                raise ValueError(f"{source.url} names another tree than tree={tree!r}. Drop one.")
            found.append((name, source._replace(tree=source.tree or tree)))
    check_distinct([source for _, source in found])
    return found


def _labelled(scan: Scan, reports: list[str] | None) -> np.ndarray:
    """Which jets are selected and have a label. Without ``reports``, all selected ones must."""
    selected = np.ones(scan.file.edges[-1], bool) if scan.selected is None else scan.selected
    if scan.labels is None:
        return selected
    missing = np.ma.getmaskarray(scan.labels)
    if not (bad := selected & (missing if missing.ndim == 1 else missing.any(axis=1))).any():
        return selected
    problem = (
        f"The label of jet {bad.argmax()} is NaN or None, or it has one-hot labels of which not "
        "exactly one is set."
    )
    if reports is None:
        raise ValueError(
            f"In {scan.file.path}: {problem} That holds for {bad.sum()} of {selected.sum()} jets. "
            f"List all the classes in label=, or select jets with where=. {SKIP}"
        )
    reports.append(f"Skipped {bad.sum()} of {selected.sum()} jets of {scan.file.path}. {problem}")
    return selected & ~bad


def _weighed(jets: FlatJets) -> None:
    if WEIGHT in jets.per_jet and len(
        rows := np.flatnonzero(~np.isfinite(jets.jet_column(WEIGHT)))
    ):
        raise BadJetsError(f"The weight of jet {rows[0]} is NaN, infinite or None.", rows)


def _joined_labels(scans: list[Scan]) -> np.ndarray | None:
    """``label_a`` in one file and ``label_A`` in another are one class, as are all such names."""
    if scans[0].labels is None:
        return None
    y = np.concatenate([np.ma.getdata(scan.labels) for scan in scans if scan.labels is not None])
    classes = sorted({name for scan in scans for name in scan.classes}, reverse=True)
    spellings = {name.lower(): name for name in classes}
    for name in set(classes) - set(spellings.values()):
        y[y == name] = spellings[name.lower()]
    return y


def _check_agreement(first: Scan, scan: Scan) -> None:
    def contents(scan: Scan) -> set[str]:
        y = scan.labels
        kind = "no labels" if y is None else "text labels" if y.dtype.kind in "UO" else "labels"
        particles = {
            field if name == COLLECTION else f"{name}.{field}"
            for name, fields in scan.file.particle_fields.items()
            for field in fields.keys() - {MASK}
        }
        rows = "rows of jets" if scan.file.jets_per_event is None else "rows of events"
        return {*particles, *scan.file.jet_fields, kind, rows}

    expected, found = contents(first), contents(scan)
    if expected != found:
        raise ValueError(
            f"The files disagree: only {first.file.path} has {sorted(expected - found)}, and only "
            f"{scan.file.path} has {sorted(found - expected)}. Leave those out, as with "
            "fields={'charge': None}, label=None or weight=None."
        )
