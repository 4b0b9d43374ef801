"""Files as one numbered sequence of jets, read a block at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from skjet._jets.flat import BadJetsError, FlatJets, offsets_from, ranges
from skjet._utils.chunks import chunks

SKIP = "To leave such jets out, read them with errors='skip'."
_FEW = 4  # a block that has this many times the jets that are needed is read only in part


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
        """Something with ``jets(block, wanted, first)`` and ``jet_field(block, name)``."""


class ByBlock(NamedTuple):
    """Block i has ``rows[edges[i]:edges[i + 1]]``."""

    rows: np.ndarray
    edges: np.ndarray

    def parts(self) -> list[np.ndarray]:
        """The rows of each block that has any. No rows make one empty part."""
        return np.split(self.rows, np.unique(self.edges)[1:-1])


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

    def sort(self, rows: np.ndarray, numbers_of: Callable[[np.ndarray], np.ndarray]) -> ByBlock:
        """Stably, by counting, which needs no memory but for the result, nor that if in order."""
        counts, in_order, last = np.zeros(len(self.file_of), np.int64), True, 0
        for part in chunks(len(rows)):
            blocks = self.block_of(numbers_of(rows[part]))
            counts += np.bincount(blocks, minlength=len(counts))
            in_order &= bool((np.diff(blocks, prepend=last) >= 0).all())
            last = blocks.max(initial=last)
        result = ByBlock(rows if in_order else np.empty_like(rows), offsets_from(counts))
        free = result.edges[:-1].copy()
        for part in () if in_order else chunks(len(rows)):
            blocks = self.block_of(numbers_of(rows[part]))
            counts = np.bincount(blocks, minlength=len(counts))
            result.rows[ranges(free, counts)] = rows[part][np.argsort(blocks, kind="stable")]
            free += counts
        return result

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
        start, stop = self.blocks.edges[block : block + 2].tolist()
        # A fit looks at the first few jets many times, to learn what all of them are like.
        count = int(jets.max(initial=start)) - start + 1
        first = count if _FEW * count < stop - start else None
        return self._opened.jets(local, wanted, first).take(jets - start)

    def jet_field(self, block: int, jets: np.ndarray, name: str) -> Any:
        local = self._move_to(block)
        return self._opened.jet_field(local, name)[jets - self.blocks.edges[block]]

    def _move_to(self, block: int) -> int:
        """Open the block's file, and return the block's index within it."""
        if (file := self.blocks.file_of[block]) != self._file:
            self.close()
            self._opened, self._file = self.enter_context(self.blocks.files[file].open()), file
        return int(block - self.blocks.first_of_file[file])
