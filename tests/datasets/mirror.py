"""A small Zenodo: the public data sets' files with a few of our own jets in each."""

import copy
import tarfile

import pooch

from skjet.datasets import _registry
from skjet.pretrained import JETCLASS_CLASSES
from tests.io import writers


def build_mirror(folder, X, y):
    """Write the files, and return the registry's entries that describe them."""
    top, qg, jetclass = map(
        copy.deepcopy, (_registry.TOP, _registry.QUARK_GLUON, _registry.JETCLASS)
    )

    def place(record, name):
        (folder / f"{record}/files").mkdir(parents=True, exist_ok=True)
        return folder / f"{record}/files/{name}"

    for i, split in enumerate(top):
        rows = slice(32 * i, 32 * (i + 1))
        top[split] = _md5(writers.write_top(place(2603256, f"{split}.h5"), X[rows], y[rows]))
    for i in range(20):
        names = {"pythia": f"QG_jets_{i}" if i else "QG_jets", "herwig": f"QG_jets_herwig_{i}"}
        for generator, (record, checksums) in qg.items():
            path, rows = place(record, f"{names[generator]}.npz"), slice(4 * i, 4 * (i + 1))
            checksums[i] = _md5(writers.write_quark_gluon(path, X[rows], y[rows]))
    for i, label in enumerate(JETCLASS_CLASSES):
        columns = writers.jetclass_columns(X[4 * i : 4 * (i + 1)], label)
        writers.write_root(folder / f"{label}.root", columns)
    for split, archives in jetclass.items():
        for i, name in enumerate(archives):
            with tarfile.open(path := place(6619768, name), "w") as archive:
                for label in JETCLASS_CLASSES:
                    archive.add(folder / f"{label}.root", f"{split}/{label}_{i:03}.root")
            archives[name] = _md5(path)
    sizes = {"QUARK_GLUON_FILE_JETS": 4, "JETCLASS_ARCHIVE_JETS": 40}
    return {"TOP": top, "QUARK_GLUON": qg, "JETCLASS": jetclass} | sizes


def _md5(path):
    return pooch.file_hash(path, "md5")
