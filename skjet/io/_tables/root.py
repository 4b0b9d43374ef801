"""TTrees and RNTuples."""

from typing import IO, Any

import numpy as np
import uproot

from skjet._jets.layouts.table import ContentError
from skjet.io._tables.base import FileTable, Pieces

_KINDS = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_USUAL_TREES = ("Events", "Delphes", "tree")


class RootTable(FileTable):
    sequential = True
    unsupported = (
        NotImplementedError,
        uproot.interpretation.identify.UnknownInterpretation,
        uproot.interpretation.objects.CannotBeAwkward,
    )

    def __init__(self, file: IO[bytes], tree: str | None) -> None:
        directory = uproot.open(file, array_cache=None)
        trees = [name for name, kind in directory.classnames(cycle=False).items() if kind in _KINDS]
        named = [name for name in trees if name in ([tree] if tree else _USUAL_TREES)]
        candidates = named if tree or named else trees
        if not trees:
            raise ContentError(
                f"It has no tree, only {directory.keys(cycle=False)[:8]}, as when a job selected "
                "no events. Leave it out."
            )
        if len(candidates) != 1:
            raise ContentError(f"It has the trees {trees}. Name one of them with tree=.")
        self._tree = directory[candidates[0]]
        self._is_ttree = isinstance(self._tree, uproot.TTree)
        if self._is_ttree:
            branches = self._tree.iteritems(full_paths=False)
            self._columns = {name: branch for name, branch in branches if not branch.branches}
        else:
            self._columns = {name: self._tree[name] for name in _leaves(self._tree.keys())}
        self.names = list(self._columns)
        self._pieces = Pieces()
        self._edges: dict[str, np.ndarray] = {}

    def length(self, name: str) -> int:
        return self._tree.num_entries

    def boundaries(self, name: str) -> np.ndarray:
        if self._is_ttree:
            return np.array(self._columns[name].entry_offsets)
        return np.array([cluster.num_first_entry for cluster in self._tree.cluster_summaries])

    def _read(self, name: str, entries: range) -> Any:
        def decode(start: int, stop: int) -> Any:
            return self._columns[name].array(entry_start=start, entry_stop=stop)

        if name not in self._edges:
            self._edges[name] = np.append(self.boundaries(name), self.length(name))
        return self._pieces.read(name, entries, self._edges[name], decode)


def _leaves(names: list[str]) -> list[str]:
    parents = {name.rpartition(".")[0] for name in names}
    return [name for name in names if name not in parents]
