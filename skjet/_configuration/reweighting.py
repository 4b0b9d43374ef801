"""Weights that give the classes the same shape in two variables, as weaver-core makes them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from skjet._configuration import document

#: The variable that holds each jet's weight before reweighting.
BASE = "_basewgt_"
KEYS = (
    "use_precomputed_weights",
    "weight_branches",
    *(f"reweight_{key}" for key in ("method", "basewgt", "vars", "classes", "threshold", "hists")),
    "reweight_discard_under_overflow",
    "class_weights",
)
_LARGEST = 0.9  # so that resampling by these weights never keeps all of a bin
_MAX_BINS = 1 << 22  # of all classes


@dataclass(frozen=True)
class Reweighting:
    is_flat: bool
    variables: tuple[str, ...]
    edges: tuple[list[float], ...]
    classes: tuple[str, ...]
    class_weights: tuple[float, ...]
    #: The percentile of bins that keep their full weight.
    threshold: float
    discards_outside: bool
    has_base: bool
    #: For each class, the weight in each bin; None until it is learned.
    tables: dict[str, list[list[float]]] | None

    @classmethod
    def read(cls, given: dict[str, Any]) -> Self:
        """From the section ``weights``."""
        required = ("reweight_method", "reweight_vars", "reweight_classes")
        document.mapping(given, "weights", KEYS, required)
        method = document.choice(given["reweight_method"], "reweight_method", "flat", "ref")
        bins = document.mapping(given["reweight_vars"], "reweight_vars")
        edges = tuple(_numbers(x, f"reweight_vars.{name}") for name, x in bins.items())
        if len(edges) != 2 or any(len(x) < 2 or any(a >= b for a, b in pairwise(x)) for x in edges):
            raise ValueError("reweight_vars must give rising edges for each of two variables.")
        classes = document.names(given["reweight_classes"], "reweight_classes")
        if not 0 < len(classes) * len(edges[0]) * len(edges[1]) <= _MAX_BINS:
            raise ValueError(f"The reweighting needs a class, and at most {_MAX_BINS} bins in all.")
        shares = _numbers(given.get("class_weights", [1] * len(classes)), "class_weights")
        if len(shares) != len(classes) or not all(0 < share < np.inf for share in shares):
            raise ValueError("class_weights must be a positive number for each reweight class.")
        threshold = document.number(given.get("reweight_threshold", 10), "reweight_threshold")
        if not 0 <= threshold <= 100:
            raise ValueError(f"reweight_threshold must be a percentage; got {threshold}.")
        key = "reweight_discard_under_overflow"
        discards = document.choice(given.get(key, True), key, True, False)
        tables = given.get("reweight_hists")
        if tables is not None:
            tables = document.mapping(tables, "reweight_hists", classes, classes)
            tables = {name: _table(rows, name, edges) for name, rows in tables.items()}
        return cls(
            method == "flat",
            tuple(bins),
            edges,
            tuple(classes),
            tuple(shares),
            threshold,
            discards,
            bool(given.get("reweight_basewgt")),
            tables,
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The per-jet variables that it reads."""
        return tuple(dict.fromkeys([*self.variables, *self.classes, *[BASE] * self.has_base]))

    def __call__(self, column: Callable[[str], np.ndarray]) -> np.ndarray:
        assert self.tables is not None
        places, inside = [], np.array(True)
        for name, edges in zip(self.variables, self.edges, strict=True):
            values = column(name)
            places.append(np.clip(np.digitize(values, edges) - 1, 0, len(edges) - 2))
            if self.discards_outside:
                inside = inside & (values >= edges[0]) & (values <= edges[-1])
        weights = np.zeros(len(places[0]), np.float32)
        for name, table in self.tables.items():
            rows = (column(name) == 1) & inside
            weights[rows] = np.array(table, np.float32)[places[0][rows], places[1][rows]]
        return weights * column(BASE).astype(np.float32) if self.has_base else weights

    def learned(self, column: Callable[[str], np.ndarray]) -> Self:
        """With the tables that the selected jets give."""
        counts = [self._histogram(name, column) for name in self.classes]
        shapes = [self._shape(x, counts[0]) for x in counts]
        sizes = [
            np.sum(x * w) / s for x, w, s in zip(counts, shapes, self.class_weights, strict=True)
        ]
        tables = [w * (_LARGEST * min(sizes) / size) for w, size in zip(shapes, sizes, strict=True)]
        if self.has_base:
            largest = np.percentile(self._with(tables)(column), 100 - self.threshold)
            tables = [table / largest for table in tables]
        return self._with(tables)

    def _with(self, tables: list[np.ndarray]) -> Self:
        return replace(
            self, tables={n: x.tolist() for n, x in zip(self.classes, tables, strict=True)}
        )

    def _histogram(self, name: str, column: Callable[[str], np.ndarray]) -> np.ndarray:
        rows = column(name) == 1
        values = [column(variable)[rows] for variable in self.variables]
        if not self.discards_outside:
            values = [x.clip(e[0], e[-1]) for x, e in zip(values, self.edges, strict=True)]
        weights = column(BASE)[rows] if self.has_base else None
        counts = np.histogramdd(values, self.edges, weights=weights)[0]
        if not (counts > 0).any():
            raise ValueError(
                f"No selected jet of the reweight class {name!r} lies within reweight_vars. Add "
                "files of that class, or pass weight=None."
            )
        return counts

    def _shape(self, counts: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Between 0 and 1, so that the emptiest bins do not get huge weights."""
        inverse = np.divide(1, counts, out=np.zeros_like(counts), where=counts > 0)
        if self.is_flat:
            filled = counts[counts > np.median(counts[counts > 0]) / 100]
            return np.clip(np.percentile(filled, self.threshold) * inverse, 0, 1)
        if not ((ratio := reference * inverse) > 0).any():
            raise ValueError("A reweight class shares no bin with the first, its reference.")
        return np.clip(ratio / np.percentile(ratio[ratio > 0], 100 - self.threshold), 0, 1)


def _numbers(given: Any, where: str) -> list[float]:
    return [document.number(x, f"Each of {where}") for x in document.sequence(given, where)]


def _table(given: Any, name: str, edges: tuple[list[float], ...]) -> list[list[float]]:
    where = f"reweight_hists.{name}"
    rows = [_numbers(row, where) for row in document.sequence(given, where)]
    if list(map(len, rows)) != [len(edges[1]) - 1] * (len(edges[0]) - 1):
        raise ValueError(f"{where} does not have the bins of reweight_vars.")
    return rows
