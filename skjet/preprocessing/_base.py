"""What every transformer of jets shares."""

from abc import ABC, abstractmethod
from typing import Any, Self

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skjet._jets import FlatJets, flatten_jets


class JetTransformer(TransformerMixin, BaseEstimator, ABC):
    """A transformer that validates its input once and then works on flat buffers."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters and the jets, and learn what there is to learn."""
        self._validate_params()
        self._fit(flatten_jets(X))
        return self

    def transform(self, X: Any) -> Any:
        """Transform jets in any form that :func:`skjet.as_jets` accepts."""
        check_is_fitted(self)
        self._validate_params()
        return self._transform(flatten_jets(X))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit and transform, converting the input only once."""
        self._validate_params()
        jets = flatten_jets(X)
        self._fit(jets)
        return self._transform(jets)

    def _fit(self, jets: FlatJets) -> None:
        """Most transformers learn nothing."""

    @abstractmethod
    def _transform(self, jets: FlatJets) -> Any: ...

    def _fitted_state(self) -> dict[str, Any]:
        """All that a model file keeps of a fit."""
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def _restore(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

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
