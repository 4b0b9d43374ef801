"""Jets that stay in their files."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Self

import awkward as ak
import numpy as np
from scipy import sparse

from skjet._jets.blocks import SKIP, Blocks, ByBlock, Cursor
from skjet._jets.checks import check_jets
from skjet._jets.events import Events, mark_events
from skjet._jets.fields import canonical_name
from skjet._jets.flat import COLLECTION, BadJetsError, FlatJets, concatenate
from skjet._jets.validation import validate, without_bad_jets
from skjet._utils.chunks import all_rows

_HEAD = 16
_FEW = 10  # bad jets; more of them, if they are most of a file, show a fault of the whole


class FileBackedJets:
    """Jets in files, from :func:`skjet.io.open_jets`. Estimators and splitters take them as ``X``.

    A slice, mask or array of indices selects jets without reading them. A field's name, as an
    index or an attribute, reads that per-jet field alone: ``X["jet_pt"]``, ``X.weight``.

    Examples
    --------
    >>> from skjet.datasets import top_sample_path
    >>> from skjet.io import open_jets
    >>> X, y = open_jets(top_sample_path())
    >>> X[y == 1]
    <3000 jets in 1 file>
    >>> len(X[:5].load().constituents)
    5
    """

    def __init__(self, blocks: Blocks, buffer_size: int, events: Events | None) -> None:
        self.blocks, self.buffer_size, self.events = blocks, buffer_size, events
        self._selection: np.ndarray | range = range(blocks.edges[-1])
        self._steps: tuple[Callable[[FlatJets], FlatJets], ...] = ()
        self._wanted = {name: set(x) for name, x in blocks.files[0].particle_fields.items()}
        # Per-jet fields in memory, which only X[name] sees.
        self._added: dict[str, np.ndarray] = {}

    @property
    def shape(self) -> tuple[int]:
        """``(n_jets,)``."""
        return (len(self),)

    @property
    def fields(self) -> list[str]:
        """The names of the per-jet fields."""
        return [*self.blocks.files[0].jet_fields, *self._added]

    def load(self) -> ak.Array:
        """Read the jets into memory, as the canonical array."""
        return self._gather().to_awkward()

    def __len__(self) -> int:
        return len(self._selection)

    def __repr__(self) -> str:
        n_files = len(self.blocks.files)
        return f"<{len(self)} jets in {n_files} file{'s' * (n_files > 1)}>"

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._jet_field(key)
        if isinstance(key, tuple) and key[1:] == (...,):  # as scikit-learn's splitters index
            key = key[0]
        if isinstance(key, slice):
            return self._selected(self._selection, key)
        key = np.asarray(key)
        if key.ndim == 0 and key.dtype.kind in "iu":
            return self[key[None]].load()[0]
        if key.ndim != 1 or (key.size and key.dtype.kind not in "biu"):
            raise IndexError("Select jets with a slice, a mask or indices. For more, call load().")
        return self._selected(self._numbers(), key if key.size else slice(0))

    def __getattr__(self, name: str) -> np.ndarray:
        if "blocks" in vars(self) and name in self.fields:
            return self[name]
        hint = f" Its per-jet fields are {self.fields}." if "blocks" in vars(self) else ""
        raise AttributeError(
            f"FileBackedJets has no {name!r}.{hint} Call load() for the particles."
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and name not in ("blocks", "buffer_size", "events"):
            raise AttributeError(
                f"Jets in files cannot be given a field {name!r}. Pass weights as sample_weight, "
                "or name their column with open_jets(weight=...). For other fields, call load()."
            )
        super().__setattr__(name, value)

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError("Jets are not a table. Put a transformer such as JetObservables() first.")

    def __iter__(self) -> Iterator[ak.Record]:
        with Cursor(self.blocks) as cursor:
            for start in range(0, len(self), self.buffer_size):
                yield from self[start : start + self.buffer_size]._gather(cursor).to_awkward()

    def _numbers(self) -> np.ndarray:
        """Each jet's number among all those in the files."""
        rows = self._selection
        return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows

    def _numbers_of(self, rows: np.ndarray) -> np.ndarray:
        own = self._selection
        return own.start + own.step * rows.astype(np.int64) if isinstance(own, range) else own[rows]

    def _by_block(self, rows: np.ndarray | None = None) -> ByBlock:
        """These rows, by default all, sorted by the block that their jets are in."""
        return self.blocks.sort(all_rows(len(self)) if rows is None else rows, self._numbers_of)

    def _selected(self, numbers: Any, key: Any) -> Self:
        added = {name: values[key] for name, values in self._added.items()}
        return self._with(_selection=numbers[key], _added=added)

    def _with_fields(self, fields: Mapping[str, np.ndarray]) -> Self:
        return self._with(_added=self._added | dict(fields))

    def _then(self, step: Callable[[FlatJets], FlatJets]) -> Self:
        """These jets with one more transformation, to be applied as they are read."""
        return self._with(_steps=(*self._steps, step))

    def _reading_only(self, fields: Mapping[str, Iterable[str]]) -> Self:
        """Only these collections and the constituents, with these fields and their momenta."""
        wanted = {}
        for name in [name for name in self._wanted if name in (COLLECTION, *fields)]:
            asked = set(fields.get(name, ()))
            asked |= set(map(canonical_name, asked))
            wanted[name] = {field for field in self._wanted[name] if field in asked}
        return self._with(_wanted=wanted)

    def _identity(self) -> list[Any]:
        files = [(file.stamp, repr(file.request)) for file in self.blocks.files]
        return [
            files,
            repr(own) if isinstance(own := self._selection, range) else own,
            self.buffer_size,
            *self._steps,
        ]

    def _head(self, function: Callable[[FlatJets], Any]) -> Any:
        """The function of a few jets, to learn what all of them are like."""
        return next(self[:_HEAD]._map(function))[1]

    def _read(self, cursor: Cursor, parts: Iterable[np.ndarray], function: Callable) -> Iterator:
        """The function of each of these sets of rows, none of which spans two blocks."""
        for rows in parts:
            numbers = self._numbers_of(rows)
            block = int(self.blocks.block_of(numbers[0])) if len(rows) else 0
            yield self._read_block(cursor, block, numbers, function)

    def _read_block(self, cursor: Cursor, block: int, run: np.ndarray, function: Callable) -> Any:
        jets = cursor.jets(block, run, self._wanted)
        with self.blocks.locating(block, run, SKIP):
            jets = self._valid(block, jets)
        with self.blocks.locating(block, run):
            for step in self._steps:
                jets = step(jets)
            return function(jets)

    def _valid(self, block: int, jets: FlatJets) -> FlatJets:
        file = self.blocks.files[self.blocks.file_of[block]]
        return check_jets(validate(jets, file.particle_fields), file.max_link_shift)

    def _map(
        self, function: Callable[[FlatJets], Any], cursor: Cursor | None = None
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Positions in ``self`` and the function of those jets, in the order of the files."""
        parts = self._by_block().parts()
        with Cursor(self.blocks) as own:
            yield from zip(parts, self._read(cursor or own, parts, function), strict=True)

    def _skipping(
        self, function: Callable[[FlatJets], Any], reports: list[str] | None
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """The numbers of the valid jets that the function accepts, and its result, block by block.

        ``reports`` gets a text for each file with other jets. Without it, those are errors.
        """

        def attempt(block: int, jets: FlatJets) -> Any:
            return function(self._valid(block, jets))

        faults: dict[int, list[BadJetsError]] = defaultdict(list)
        with Cursor(self.blocks) as cursor:
            for block, run in self.blocks.runs(self._numbers()):
                jets = cursor.jets(block, run, self._wanted)
                errors: list[BadJetsError] = []
                with self.blocks.locating(block, run, SKIP * (reports is None)):
                    if reports is None:
                        result, rows = attempt(block, jets), np.arange(len(run))
                    else:
                        result, rows = without_bad_jets(jets, partial(attempt, block), errors)
                for error in errors:
                    numbers = self.blocks.within_file(block, run)
                    faults[self.blocks.file_of[block]].append(error.among(numbers))
                yield run[rows], result
        totals = np.bincount(self.blocks.file_of[self.blocks.block_of(self._numbers())])
        for file, errors in faults.items():
            assert reports is not None
            reports.append(_report(self.blocks.files[file].path, errors, totals[file]))

    def _gather(self, cursor: Cursor | None = None) -> FlatJets:
        positions, parts = zip(*self._map(lambda jets: jets, cursor), strict=True)
        jets = concatenate(parts).take(np.argsort(np.concatenate(positions), kind="stable"))
        return mark_events(jets, self.events)

    def _tabulate(self, function: Callable[[FlatJets], Any]) -> Any:
        """One array or sparse matrix from a function that gives a row for each jet."""
        table, sparse_parts = None, []
        for positions, rows in self._map(function):
            if sparse.issparse(rows):
                sparse_parts.append((positions, rows))
                continue
            if table is None:
                table = np.empty((len(self), *rows.shape[1:]), rows.dtype)
            table[positions] = rows
        if table is None:
            order, parts = zip(*sparse_parts, strict=True)
            table = sparse.vstack(parts, "csr")[np.argsort(np.concatenate(order))]
        return table

    def _jet_field(self, name: str) -> np.ndarray:
        if name in self._added:
            return self._added[name]
        if name not in self.fields:
            raise KeyError(f"The jets have no per-jet field {name!r}; they have {self.fields}.")
        found: Any = None
        with Cursor(self.blocks) as cursor:
            for rows in self._by_block().parts():
                ((block, run),) = self.blocks.runs(self._numbers_of(rows))
                found = _filled(found, len(self), rows, cursor.jet_field(block, run, name))
        return found

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


def _filled(whole: Any, size: int, rows: np.ndarray, part: Any) -> np.ndarray:
    """With these rows set. Files may differ in a column's type, and in whether it has None."""
    values = ak.to_numpy(part)
    whole = np.zeros((size, *values.shape[1:]), values.dtype) if whole is None else whole
    whole = whole.astype(np.result_type(whole, values), copy=False)
    if np.ma.isMaskedArray(values):
        whole = np.ma.asarray(whole)
    whole[rows] = values
    return whole


def _report(path: str, errors: list[BadJetsError], total: int) -> str:
    rows = np.sort(np.concatenate([error.rows for error in errors]))
    reasons = " ".join(map(str, errors[:3]))
    if len(rows) > max(_FEW, total / 2):
        raise ValueError(
            f"In {path}, {len(rows)} of {total} jets are bad, too many to skip. {reasons}"
        )
    listed = ", ".join(map(str, rows[:_FEW])) + ", ..." * (len(rows) > _FEW)
    return f"Skipped {len(rows)} of {total} jets of {path} ({listed}). {reasons}"


Jets = FlatJets | FileBackedJets


def on_sample(jets: Jets, function: Callable[[FlatJets], Any]) -> Any:
    """A function that depends on the fields of the jets, but not on their values."""
    return function(jets) if isinstance(jets, FlatJets) else jets._head(function)


def on_chunks(jets: Jets, function: Callable[[FlatJets], Any]) -> list[Any]:
    """The function of every part of the jets that fits in memory, in no particular order."""
    return [function(jets)] if isinstance(jets, FlatJets) else [x for _, x in jets._map(function)]
