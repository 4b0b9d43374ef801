"""Jets from ROOT, Parquet, HDF5 and npz files, and scores back into such files."""

from skjet._jets.stream import FileBackedJets
from skjet.io._events import from_events, to_events
from skjet.io._reading import open_jets, read_jets
from skjet.io._writing import score_files, write_scores

__all__ = [
    "FileBackedJets",
    "from_events",
    "open_jets",
    "read_jets",
    "score_files",
    "to_events",
    "write_scores",
]
