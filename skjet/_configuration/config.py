"""``WeaverConfig``."""

import hashlib
import os
from pathlib import Path

from sklearn.pipeline import Pipeline

from skjet._configuration import document
from skjet._configuration.contents import Contents
from skjet._configuration.featurizers import featurizer_of
from skjet._configuration.inputs import collections_of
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
    def output_names(self) -> list[str]:
        """The classes, and then the targets."""
        return [*self.classes, *self.targets]

    @property
    def needs_fit(self) -> bool:
        """Whether the transformer has yet to learn an automatic scaling."""
        return not all(step.__sklearn_is_fitted__() for step in self.featurizers())

    def featurizers(self) -> list[JetConstituentFeaturizer]:
        """A new featurizer for each collection, in the order of the groups."""
        return [featurizer_of(*item, self._contents) for item in self._collections.items()]

    def transformer(self) -> Pipeline:
        """The featurizers as one step, which gives a network the configuration's inputs."""
        return Pipeline([(f"featurizer_{i}", x) for i, x in enumerate(self.featurizers())])

    def __repr__(self) -> str:
        return f"WeaverConfig({str(self.path)!r})"
