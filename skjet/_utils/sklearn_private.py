"""All that skjet imports of scikit-learn's private names, which any release may move.

Estimators also follow its private convention of ``_parameter_constraints`` and
``_validate_params``.
"""

from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import _num_samples as count_rows

__all__ = ["BaseSearchCV", "HasMethods", "Interval", "StrOptions", "count_rows", "take_rows"]
