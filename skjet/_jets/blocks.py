"""Files as one numbered sequence of jets, read a block at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from skjet._jets.flat import BadJetsError, FlatJets, offsets_from

SKIP = "To leave such jets out, read them with errors='skip'."


class BlockFile(Protocol):
    #: What differs if the file has changed.
    stamp: tuple
    #: The user's choices in reading it.
    request: Any
    #: The jets at which its blocks begin and end.
    edges: np.ndarray
    #: For each block, whether it can be reached without decoding those before it.
    seekable: np.ndarray

    @property
    def path(self) -> str: ...

    @property
    def particle_fields(self) -> dict[str, dict[str, str]]:
        """By collection, each field and the name that the user knows it by."""

    @property
    def jet_fields(self) -> list[str]: ...

    @property
    def max_link_shift(self) -> float | None: ...

    def open(self) -> AbstractContextManager:
        """Something with ``jets(block, wanted)`` and ``jet_field(block, name)``."""


class Blocks:
    def __init__(self, files: Sequence[BlockFile]) -> None:
        self.files = list(files)
        n_blocks = np.array([len(file.edges) - 1 for file in files])
        self.edges = offsets_from(np.concatenate([np.diff(file.edges) for file in files]))
        self.file_of = np.repeat(np.arange(len(files)), n_blocks)
        self.first_of_file = offsets_from(n_blocks)
        self.seekable = np.concatenate([file.seekable for file in files])

    def block_of(self, jets: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, jets, side="right") - 1

    def runs(self, jets: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Cut jets' numbers where their block changes. No jets make one empty run."""
        blocks = self.block_of(jets)
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(blocks)) + 1, len(jets)]):
            yield (int(blocks[start]) if len(jets) else 0), jets[start:stop]

    def within_file(self, block: int, jets: np.ndarray) -> np.ndarray:
        """The numbers of these jets of a block, counted from the start of its file."""
        return jets - self.edges[self.first_of_file[self.file_of[block]]]

    @contextmanager
    def locating(self, block: int, jets: np.ndarray, cure: str = "") -> Iterator[None]:
        """Make errors about these jets of a block name the file, and count jets from its start."""
        try:
            yield
        except ValueError as error:
            bad = BadJetsError.of(error)
            text = f"{bad.among(self.within_file(block, jets))} {cure}".strip() if bad else error
            raise ValueError(f"In {self.files[self.file_of[block]].path}: {text}") from error


class Cursor(ExitStack):
    """Keeps the file that it last read open."""

    def __init__(self, blocks: Blocks) -> None:
        super().__init__()
        self.blocks, self._file = blocks, -1
        self._opened: Any = None

    def jets(self, block: int, jets: np.ndarray, wanted: Mapping[str, Iterable[str]]) -> FlatJets:
        local = self._move_to(block)
        return self._opened.jets(local, wanted).take(jets - self.blocks.edges[block])

    def jet_field(self, block: int, jets: np.ndarray, name: str) -> Any:
        local = self._move_to(block)
        return self._opened.jet_field(local, name)[jets - self.blocks.edges[block]]

    def _move_to(self, block: int) -> int:
        """Open the block's file, and return the block's index within it."""
        if (file := self.blocks.file_of[block]) != self._file:
            self.close()
            self._opened, self._file = self.enter_context(self.blocks.files[file].open()), file
        return int(block - self.blocks.first_of_file[file])
