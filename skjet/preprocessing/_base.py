"""What every transformer of jets shares."""

import copy
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Self

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skjet._archive.state import PlainState
from skjet._jets import FlatJets, flatten_jets
from skjet._jets.axis import describe_fields, stored_axis
from skjet._jets.stream import FileBackedJets, Jets, on_sample


class JetTransformer(PlainState, TransformerMixin, BaseEstimator, ABC):
    """A transformer that validates its input once and then works on flat buffers."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters and the jets, and learn what there is to learn."""
        self._fit_on(_converted(X))
        return self

    def transform(self, X: Any) -> Any:
        """Transform jets in any form that :func:`skjet.as_jets` accepts, or file-backed ones."""
        check_is_fitted(self)
        self._validate_params()
        return self._apply(_converted(X))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit and transform, converting the input only once."""
        jets = _converted(X)
        self._fit_on(jets)
        return self._apply(jets)

    def _fit_on(self, jets: Jets) -> None:
        self._validate_params()
        self._fit(jets)
        self.fields_in_ = on_sample(jets, describe_fields)

    def _apply(self, jets: Jets) -> Any:
        self._check_size(len(jets))
        if isinstance(jets, FlatJets):
            result = self._transform(jets)
            return result.to_awkward() if isinstance(result, FlatJets) else result
        if isinstance(jets._head(self._transform), FlatJets):
            return jets._then(partial(_transform, copy.copy(self)))  # a refit must not change them
        return jets._tabulate(self._transform)

    def _fit(self, jets: Jets) -> None:
        """Most transformers learn nothing."""

    def _check_size(self, n_jets: int) -> None:
        """Refuse what would not fit in memory."""

    @abstractmethod
    def _transform(self, jets: FlatJets) -> Any:
        """Jets, or a table with a row for each."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.requires_fit = False
        return tags


class JaggedTransformer(JetTransformer):
    """One whose output has no table form, and so ignores requests for pandas output."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(auto_wrap_output_keys=None, **kwargs)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept the request and ignore it."""
        return self


class AxisTransformer(JaggedTransformer):
    """One that measures particles from the jet axis, and keeps to the kind that ``fit`` saw."""

    jet_axis: str

    def _fit(self, jets: Jets) -> None:
        wanted = None if self.jet_axis == "auto" else 0
        self.axis_columns_ = on_sample(jets, lambda some: stored_axis(some, wanted).shape[1])

    def _axis_columns(self) -> int | None:
        """Of the stored momentum. Without a fit, as for imported weights, all that there are."""
        return getattr(self, "axis_columns_", None) if self.jet_axis == "auto" else 0


def _converted(X: Any) -> Jets:
    return X if isinstance(X, FileBackedJets) else flatten_jets(X)


def _transform(transformer: JetTransformer, jets: FlatJets) -> FlatJets:
    """A function rather than a bound method, so that a checkpoint's name covers the parameters."""
    return transformer._transform(jets)
