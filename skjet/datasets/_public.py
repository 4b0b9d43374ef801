"""The public benchmarks."""

import os
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skjet._utils.download import cache_folder, download, unpack
from skjet.datasets import _registry as registry

_ZENODO = "https://zenodo.org/records"
_SPLITS = ("train", "val", "test")


def fetch_top_tagging(
    split: str = "train",
    *,
    n_jets: int | None = None,
    in_memory: bool = True,
    return_X_y: bool = False,
    data_home: str | os.PathLike | None = None,
    progressbar: bool = True,
) -> Any:
    """The top-tagging reference set (Kasieczka, Plehn, Thompson and Russel; Zenodo 2603256).

    Label 1 is top, and 0 is QCD.

    Parameters
    ----------
    split : {"train", "val", "test"}, default="train"
        Of 1,211,000, 403,000 and 404,000 jets.
    n_jets : int, optional
        Take only this many: the first of each class, in the split's proportions. Only the files
        that are needed are downloaded.
    in_memory : bool, default=True
        Otherwise the jets are :class:`skjet.io.FileBackedJets`.
    return_X_y : bool, default=False
        Return ``(data, target)`` rather than a Bunch that also has ``target_names`` and
        ``filenames``.
    data_home : path, optional
        The cache; by default ``$SKJET_DATA``, or else the user's cache folder.
        ``$SKJET_ZENODO_URL`` names a mirror of ``https://zenodo.org/records``.
    progressbar : bool, default=True
    """
    _check(split, n_jets)
    folder = cache_folder(data_home) / "top_tagging"
    paths = [_fetch(2603256, f"{split}.h5", registry.TOP[split], folder, progressbar)]
    return _result(paths, ["QCD", "top"], n_jets, in_memory, return_X_y)


def fetch_quark_gluon(
    split: str = "train",
    *,
    generator: str = "pythia",
    n_jets: int | None = None,
    in_memory: bool = True,
    return_X_y: bool = False,
    data_home: str | os.PathLike | None = None,
    progressbar: bool = True,
) -> Any:
    """The quark and gluon jets of Komiske, Metodiev and Thaler (Zenodo 3164691 and 3066475).

    Label 1 is quark, and 0 is gluon. The splits are the first 16 files of 100,000 jets, the next
    two and the last two. ``generator`` is ``"pythia"`` or ``"herwig"``; the other parameters are
    those of :func:`fetch_top_tagging`.
    """
    _check(split, n_jets)
    if generator not in registry.QUARK_GLUON:
        raise ValueError(f"generator must be 'pythia' or 'herwig'; got {generator!r}.")
    record, checksums = registry.QUARK_GLUON[generator]
    folder = cache_folder(data_home) / "quark_gluon"
    paths = []
    for i in _needed(registry.QUARK_GLUON_SPLITS[split], registry.QUARK_GLUON_FILE_JETS, n_jets):
        suffix = f"_herwig_{i}" if generator == "herwig" else f"_{i}" * bool(i)
        paths.append(_fetch(record, f"QG_jets{suffix}.npz", checksums[i], folder, progressbar))
    return _result(paths, ["gluon", "quark"], n_jets, in_memory, return_X_y)


def fetch_jetclass(
    split: str = "train",
    *,
    n_jets: int | None = None,
    in_memory: bool = False,
    return_X_y: bool = False,
    data_home: str | os.PathLike | None = None,
    progressbar: bool = True,
) -> Any:
    """JetClass (Qu, Li and Qian; Zenodo 6619768), with ten classes labelled by name.

    The splits have 100, 5 and 20 million jets. Training jets come in archives of 10 million, and
    the others in one archive each, which is kept beside its contents. The jets stay in their files
    by default; the parameters are those of :func:`fetch_top_tagging`.
    """
    _check(split, n_jets)
    folder, archives = cache_folder(data_home) / "jetclass", registry.JETCLASS[split]
    paths = []
    for name in _needed(list(archives), registry.JETCLASS_ARCHIVE_JETS, n_jets):
        members = unpack(_fetch(6619768, name, archives[name], folder, progressbar))
        paths += [path for path in members if path.suffix == ".root"]
    return _result(paths, None, n_jets, in_memory, return_X_y)


def _check(split: str, n_jets: int | None) -> None:
    if split not in _SPLITS:
        raise ValueError(f"split must be one of {_SPLITS}; got {split!r}.")
    if n_jets is not None and not (isinstance(n_jets, Integral) and n_jets > 0):
        raise ValueError(f"n_jets must be a positive integer or None; got {n_jets!r}.")


def _needed(files: Sequence, jets_per_file: int, n_jets: int | None) -> Sequence:
    return files if n_jets is None else files[: -(-n_jets // jets_per_file)]


def _fetch(record: int, name: str, md5: str, folder: Path, progressbar: bool) -> Path:
    url = f"{os.environ.get('SKJET_ZENODO_URL', _ZENODO).rstrip('/')}/{record}/files/{name}"
    return download(url, f"md5:{md5}", folder, progressbar)


def _result(
    paths: list[Path], names: list[str] | None, n_jets: int | None, in_memory: bool, as_pair: bool
) -> Any:
    from skjet.io import open_jets  # the other data sets do without uproot and h5py

    filenames = [str(path) for path in paths]
    files, y = open_jets(filenames)
    assert y is not None  # the files passed their checksums
    if n_jets is not None:
        rows = _first_of_each_class(y, n_jets)
        files, y = files[rows], y[rows]
    X = files.load() if in_memory else files
    if as_pair:
        return X, y
    target_names = np.unique(y) if names is None else np.array(names)
    return Bunch(data=X, target=y, target_names=target_names, filenames=filenames)


def _first_of_each_class(y: np.ndarray, n_jets: int) -> np.ndarray:
    if n_jets > len(y):
        raise ValueError(f"n_jets={n_jets}, but the split has only {len(y)} jets.")
    classes, counts = np.unique(y, return_counts=True)
    shares = np.diff(np.cumsum(counts) * n_jets // len(y), prepend=0)
    parts = [np.flatnonzero(y == label)[:n] for label, n in zip(classes, shares, strict=True)]
    return np.sort(np.concatenate(parts))
