"""The estimator whose main task is one or several numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skjet._estimators.base import NetworkEstimator
from skjet._estimators.examples import Given
from skjet._jets.per_jet import weights_of
from skjet._training.net import TaggerNet
from skjet._utils.validation import check_numbers
from skjet.tasks import RegressionTask


class RegressorNet(RegressorMixin, TaggerNet):
    def predict(self, X: Any) -> np.ndarray:
        return self.criterion_.main.decode(self.forward(X).detach().double())["value"].numpy()


@dataclass(kw_only=True, repr=False, eq=False)
class NetworkRegressor(RegressorMixin, NetworkEstimator):
    """What all of skjet's regressors add to :class:`NetworkEstimator`.

    ``y`` has one or several numbers for each jet, in any units: it is scaled inside.

    Parameters
    ----------
    loss : {"log_cosh", "huber", "squared"}, default="log_cosh"
    quantiles : sequence of float, default=()
        Both as in :class:`skjet.tasks.RegressionTask`.
    """

    loss: str = "log_cosh"
    quantiles: Sequence[float] = ()

    _net_class: ClassVar[type[TaggerNet]] = RegressorNet
    _task_params: ClassVar[tuple[str, ...]] = ("loss", "quantiles")
    _parameter_constraints: ClassVar[dict] = {
        "loss": RegressionTask._parameter_constraints["error_loss"],
        "quantiles": RegressionTask._parameter_constraints["quantiles"],
    }
    __metadata_request__score: ClassVar[dict] = {"sample_weight": True}

    def predict(self, X: Any) -> np.ndarray:
        """``(n_jets,)`` or ``(n_jets, n_targets)``, as ``y`` was."""
        return self._result(X, "value")

    def predict_quantiles(self, X: Any) -> np.ndarray:
        """The shape of :meth:`predict`, with a last axis along ``quantiles``.

        For a pipeline or a search, call :func:`skjet.predict_quantiles`.
        """
        check_is_fitted(self)
        if not len(self.task_.quantiles):
            raise ValueError("This was fitted without quantiles. Set quantiles=(0.16, 0.84), say.")
        return self._result(X, "quantiles")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of :meth:`predict`."""
        return super().score(X, y, weights_of(X, sample_weight))

    def _result(self, X: Any, name: str) -> np.ndarray:
        return self._evaluate("main_output", X, lambda output: self._decode(output)[name])

    def _decoded(self, X: Any) -> dict[str, np.ndarray]:
        return self._decode(self._evaluate("main_output", X))

    def _decode(self, output: np.ndarray) -> dict[str, np.ndarray]:
        decoded = self.task_.decode(torch.from_numpy(output).double())
        return {name: values.numpy() for name, values in decoded.items()}

    def _check_y(self, y: Any, n_rows: int, names: tuple[str, str]) -> np.ndarray:
        return check_numbers(y, n_rows, names)

    def _learn_main_task(self, given: Given, warm: bool) -> RegressionTask:
        task = RegressionTask(error_loss=self.loss, quantiles=tuple(self.quantiles))
        task.learn(given.y, given.weight)
        if warm:
            if not task.has_outputs_of(self.task_):
                raise ValueError(
                    "warm_start keeps the number of targets and the quantiles. To change them, "
                    "fine-tune with pretrained=."
                )
            task.centre_, task.spread_ = self.task_.centre_, self.task_.spread_
        return task

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
