"""What every transformer of jets shares."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skjet._archive.state import PlainState
from skjet._jets import FlatJets, flatten_jets
from skjet._jets.axis import Correction, correction_in, describe_fields, stored_axis
from skjet._jets.convert import open_collection
from skjet._jets.flat import COLLECTION
from skjet._jets.scale import PtRange
from skjet._jets.stream import FileBackedJets, Jets, on_sample

_NOT_FITTED = (
    "This %(name)s has to learn how to scale its features. Call fit first, or pass "
    "scaling='published' to leave your own features as they are."
)


class JetTransformer(PlainState, TransformerMixin, BaseEstimator, ABC):
    """A transformer that validates its input once and then works on flat buffers."""

    fields_in_: dict[str, Any]
    pt_range_: PtRange | None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters and the jets, and learn what there is to learn."""
        self.__dict__.update(vars(self._fitted_copy(self._converted(X))))
        return self

    def transform(self, X: Any) -> Any:
        """Transform jets in any form that :func:`skjet.as_jets` accepts, or file-backed ones."""
        self._validate_params()
        check_is_fitted(self, msg=_NOT_FITTED)
        return self._apply(self._converted(X))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit and transform, converting the input only once."""
        jets = self._converted(X)
        result = (fitted := self._fitted_copy(jets))._apply(jets)
        self.__dict__.update(vars(fitted))
        return result

    def _converted(self, X: Any) -> Jets:
        return X if isinstance(X, FileBackedJets) else flatten_jets(X, keep_places=True)

    def _fitted_copy(self, jets: Jets) -> Self:
        """A fit that fails must change nothing."""
        self._validate_params()
        fitted = copy.copy(self)
        fitted._fit(jets)
        own = getattr(self, "collection", COLLECTION)
        fitted.fields_in_ = on_sample(jets, lambda x: describe_fields(open_collection(x, own)))
        if self._gives_table():
            fitted.pt_range_ = PtRange.of(jets)
        return fitted

    def _apply(self, jets: Jets) -> Any:
        self._check_size(len(jets))
        if self._gives_table():
            return self._table(jets) if isinstance(jets, FlatJets) else jets._tabulate(self._table)
        if isinstance(jets, FlatJets):
            return self._transform(jets).to_awkward()
        jets._head(self._transform)  # so that errors come now
        return jets._then(copy.copy(self)._transform)  # a refit must not change them

    def _table(self, jets: FlatJets) -> Any:
        """The estimator that takes a table cannot notice other units, as a network does."""
        if pt_range := getattr(self, "pt_range_", None):
            PtRange(*pt_range).check(jets)
        return self._transform(jets)

    def _gives_table(self) -> bool:
        return True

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

    def _gives_table(self) -> bool:
        return False


class AxisTransformer(JaggedTransformer):
    """One that measures particles from the jet axis, and keeps to the kind that ``fit`` saw."""

    jet_axis: str | None

    def _fit(self, jets: Jets) -> None:
        wanted = None if self.jet_axis == "auto" else 0
        self.axis_columns_ = on_sample(jets, lambda some: stored_axis(some, wanted).shape[1])
        self.axis_correction_ = on_sample(jets, correction_in) if self.axis_columns_ else "optional"

    def _axis_columns(self) -> int | None:
        """Of the stored momentum. Without a fit, as for imported weights, all that there are."""
        return getattr(self, "axis_columns_", None) if self.jet_axis == "auto" else 0

    def _axis_correction(self) -> Correction:
        """A fit by version 1 recorded none, and used the momentum as it was stored."""
        return getattr(self, "axis_correction_", "kept") if self._axis_columns() else "optional"

    def _axis_is_from_fit(self) -> bool:
        return self.jet_axis == "auto" and hasattr(self, "axis_columns_")


def require_momenta(jets: FlatJets, who: str, collection: str = COLLECTION) -> None:
    if not (particles := jets.collections[collection]).has_momenta:
        raise ValueError(
            f"{who} needs four-momenta, but {collection!r} has only {list(particles.fields)}."
        )
