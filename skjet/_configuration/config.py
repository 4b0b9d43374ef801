"""``WeaverConfig``."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
from sklearn.pipeline import Pipeline

from skjet._configuration import document
from skjet._configuration.contents import SELECTION, TEST_SELECTION, WEIGHT, Contents
from skjet._configuration.featurizers import featurizer_of
from skjet._configuration.inputs import collections_of
from skjet._configuration.preprocess_json import CLASS_NAME
from skjet._expressions import Expression
from skjet._jets.fields import is_weight
from skjet._jets.layouts.wishes import Configured
from skjet._jets.stream import FileBackedJets
from skjet.io import open_jets
from skjet.io._paths import Paths
from skjet.io._reading import EAGER_BUFFER
from skjet.preprocessing import JetConstituentFeaturizer


class WeaverConfig:
    """A data configuration of weaver-core, or a ``preprocess.json``. Nothing in it is executed.

    Parameters
    ----------
    path : path
        As in weaver-core, a ``NAME.MD5.auto.yaml`` beside ``NAME.yaml`` is read in its place.

    Attributes
    ----------
    path : Path
        The file that was read.
    classes : list of str
        Those of simple labels, in the order of the network's outputs.
    targets : list of str
        The names of custom labels. Of a JSON's outputs, those named like regressed values.
    jet_features : list of str
        The variables of groups without a length, for a network's ``jet_features``.
    groups : dict
        For each collection, the names of its groups of points, features, vectors and mask.
    """

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path)
        try:
            content = document.read_bytes(self.path)
            digest = hashlib.md5(content, usedforsecurity=False).hexdigest()
            if (completed := self.path.with_suffix(f".{digest}.auto.yaml")).is_file():
                self.path, content = completed, document.read_bytes(completed)
            is_json = self.path.suffix.lower() == ".json"
            read = Contents.of_json if is_json else Contents.of_yaml
            self._contents = contents = read(document.parse(content, is_json))
            self._collections = collections_of(contents.groups)
            for featurizer in self.featurizers():
                featurizer._choices()
        except ValueError as error:
            raise ValueError(f"Cannot read {self.path}. {error}") from None
        self.classes, self.targets = list(contents.classes), list(contents.targets)
        self.jet_features = [
            n for group in contents.groups if not group.length for n in group.names
        ]
        self.groups = {
            collection: {role: group.name for role, group in groups.items()}
            for collection, groups in self._collections.items()
        }

    @property
    def _outputs_are_unclear(self) -> bool:
        """A JSON only lists names, and ``QCD_lowmass`` may well be a class."""
        is_mixed = self._contents.is_json and bool(self.classes and self.targets)
        return is_mixed and not all(map(CLASS_NAME.match, self.classes))

    @property
    def output_names(self) -> list[str]:
        """The classes, and then the targets."""
        return [*self.classes, *self.targets]

    @property
    def needs_fit(self) -> bool:
        """Whether the transformer has yet to learn an automatic scaling."""
        return not all(step.__sklearn_is_fitted__() for step in self.featurizers())

    def open_jets(
        self,
        paths: Paths | Mapping[Any, Paths],
        collection: str | None = None,
        *,
        test: bool = False,
        **options: Any,
    ) -> tuple[FileBackedJets, np.ndarray | None]:
        """The selected jets with the configuration's variables, left in their files; and labels.

        Parameters
        ----------
        paths, collection, **options
            As for :func:`skjet.io.open_jets`. ``where`` narrows the selection, and ``label`` and
            ``weight`` replace the configuration's. All three may use its new variables.
        test : bool, default=False
            Apply ``test_time_selection``, read the observers and no weights, and give a jet that
            is not in exactly one class the label ``"unlabelled"`` instead of refusing it.

        Returns
        -------
        X : FileBackedJets
            The weights are in ``X.weight``. Reweighting is learned from these files, unless the
            configuration has ``reweight_hists``.
        y : ndarray or None
            The names of the classes; or the custom labels, with a column for each of several.
        """
        contents = self._contents
        remembered = {step.collection: step.configuration or {} for step in self.featurizers()}
        observed = [*contents.monitored, *contents.observers * test]
        # Under its own name, it would count as the jets' weight.
        renamed = {x: f"observed_{x}" for x in observed if is_weight(x)}
        wish = replace(
            Configured.of(remembered),
            definitions=contents.definitions | {new: Expression(x) for x, new in renamed.items()},
            per_jet=[*self.jet_features, *(renamed.get(name, name) for name in observed)],
        )
        by_config = options.get("label", "auto") == "auto" and not isinstance(paths, Mapping)
        if by_config and not contents.is_json:
            wish = replace(wish, labels="stored" if test else "complete")
        if (selection := TEST_SELECTION if test else SELECTION) in contents.definitions:
            conditions = filter(None, [f"{selection} != 0", options.get("where")])
            options["where"] = " & ".join(f"({text})" for text in conditions)
        if options.get("weight", "auto") == "auto":
            has_weight = not test and (contents.reweighting or WEIGHT in contents.definitions)
            options["weight"] = WEIGHT if has_weight else None
        if options["weight"] == WEIGHT and (reweighting := contents.reweighting):
            if reweighting.tables is None:
                files = list(paths.values()) if isinstance(paths, Mapping) else paths
                found = _columns(files, collection, wish, reweighting.names, options)
                reweighting = reweighting.learned(found.__getitem__)
            wish = replace(wish, functions={WEIGHT: (reweighting, reweighting.names)})
        return open_jets(paths, collection, inputs_of=wish, **options)

    def read_jets(
        self, paths: Paths | Mapping[Any, Paths], collection: str | None = None, **options: Any
    ) -> tuple[ak.Array, np.ndarray | None]:
        """As :meth:`open_jets`, but into memory."""
        options.setdefault("buffer_size", EAGER_BUFFER)
        X, y = self.open_jets(paths, collection, **options)
        return X.load(), y

    def featurizers(self) -> list[JetConstituentFeaturizer]:
        """A new featurizer for each collection, in the order of the groups."""
        return [featurizer_of(*item, self._contents) for item in self._collections.items()]

    def transformer(self) -> Pipeline:
        """The featurizers as one step, which gives a network the configuration's inputs."""
        return Pipeline([(f"featurizer_{i}", x) for i, x in enumerate(self.featurizers())])

    def __repr__(self) -> str:
        return f"WeaverConfig({str(self.path)!r})"


def _columns(
    paths: Any, collection: str | None, wish: Configured, names: tuple[str, ...], options: dict
) -> dict[str, np.ndarray]:
    """Per-jet variables of the selected jets. As labels, they are all read in one pass."""
    wish = replace(wish, classes=(), targets=names, labels="stored")
    options = options | {"label": "auto", "weight": None, "errors": "raise"}
    _, values = open_jets(paths, collection, inputs_of=wish, **options)
    assert values is not None
    return dict(zip(names, values.reshape(-1, len(names)).T, strict=True))
