"""The scikit-learn estimator around any network."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted
from skorch.history import History

from skjet._training import targets
from skjet._training.data import Inputs
from skjet._training.device import private_random_state, resolve_device
from skjet._training.net import TaggerNet
from skjet._training.optimizers import OPTIMIZERS
from skjet._training.schedules import SCHEDULES
from skjet._training.trainer import train

POSITIVE_INT = Interval(Integral, 1, None, closed="left")
_MIN_AUTO_BATCH, _AUTO_STEPS_PER_EPOCH = 32, 100


@dataclass(kw_only=True, repr=False, eq=False)
class NetworkClassifier(ClassifierMixin, BaseEstimator, ABC):
    """The training parameters and methods that all of skjet's classifiers share.

    Parameters
    ----------
    max_epochs : int
    batch_size : int or "auto", default="auto"
        ``"auto"`` is the paper's size, reduced (not below 32) until an epoch has 100 steps.
    lr : float
        The peak learning rate.
    optimizer : {"adamw", "adam", "sgd"} or a ``torch.optim`` class
    weight_decay : float
    schedule : str or callable
        A name from the manual, or a function from progress (0 to 1) to the factor on ``lr``.
        ``"constant"`` leaves the rate to your callbacks.
    validation_fraction : float or None, default=0.1
        Share of each class held out to choose the best epoch, unless ``fit`` gets ``X_val``.
        With None, every jet is trained on and the last epoch is kept.
    patience : int or None, default=None
        Stop after this many epochs without a lower validation loss.
    class_weight : dict, "balanced" or None, default=None
        Multiplies ``sample_weight``. ``"balanced"`` gives every class the same total weight.
    callbacks : list of skorch callbacks, optional
    device : str, default="auto"
        ``"auto"`` is CUDA where there is one.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        ``"auto"`` is float32, except for training on a GPU that has bfloat16.
    random_state : int, RandomState or None, default=None
        Fits on a CPU repeat bit for bit, given the same number of threads.
    verbose : int or "auto", default="auto"
        1 shows a progress bar, 2 a table of epochs, ``"auto"`` a bar on a terminal or notebook.
    warm_start : bool, default=False
        Start from the fitted weights, and run the schedule for ``max_epochs`` more epochs.

    Attributes
    ----------
    classes_ : ndarray
    history_ : skorch.history.History
    best_epoch_ : int
        The epoch whose weights were kept, counted from 1.
    net_ : skorch.NeuralNet
    module_ : torch.nn.Module
    """

    max_epochs: int = 20
    batch_size: int | str = "auto"
    lr: float = 1e-3
    optimizer: str | Callable[..., torch.optim.Optimizer] = "adamw"
    weight_decay: float = 1e-4
    schedule: str | Callable[[float], float] = "one_cycle"
    validation_fraction: float | None = 0.1
    patience: int | None = None
    class_weight: dict | str | None = None
    callbacks: list | None = None
    device: str | torch.device = "auto"
    precision: str = "auto"
    random_state: int | np.random.RandomState | None = None
    verbose: int | str = "auto"
    warm_start: bool = False

    _paper_batch_size: ClassVar[int] = 512
    _parameter_constraints: ClassVar[dict] = {
        "max_epochs": [POSITIVE_INT],
        "batch_size": [POSITIVE_INT, StrOptions({"auto"})],
        "lr": [Interval(Real, 0, None, closed="left")],
        "optimizer": [StrOptions(set(OPTIMIZERS)), callable],
        "weight_decay": [Interval(Real, 0, None, closed="left")],
        "schedule": [StrOptions(set(SCHEDULES)), callable],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither"), None],
        "patience": [POSITIVE_INT, None],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "callbacks": [list, tuple, None],
        "device": [str, torch.device],
        "precision": [StrOptions({"auto", "float32", "bfloat16"})],
        "random_state": ["random_state"],
        "verbose": ["verbose", StrOptions({"auto"})],
        "warm_start": ["boolean"],
    }
    __metadata_request__fit: ClassVar[dict] = dict.fromkeys(
        ("sample_weight", "X_val", "y_val", "sample_weight_val"), True
    )
    __metadata_request__score: ClassVar[dict] = {"sample_weight": True}

    @abstractmethod
    def _read(self, X: Any, name: str, spec: dict | None) -> tuple[Inputs, dict]:
        """The network's inputs and their description, which must agree with ``spec`` if given."""

    @abstractmethod
    def _build_module(self, spec: dict, n_classes: int) -> torch.nn.Module:
        """A new network whose last layer is its ``output``."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train the network. If this raises, the estimator is left as it was.

        Parameters
        ----------
        X : jets
        y : array-like of shape (n_jets,)
        sample_weight : array-like of shape (n_jets,), optional
            May be negative. Only ratios matter; jets of zero weight are left out.
        X_val, y_val, sample_weight_val : optional
            A validation set, transformed like ``X``, instead of ``validation_fraction``.
        """
        self._validate_params()
        warm = self.warm_start and self.__sklearn_is_fitted__()
        inputs, spec = self._read(X, "X", self.input_spec_ if warm else None)
        y = targets.check_labels(y, len(inputs))
        classes = self.classes_ if warm else targets.find_classes(y)
        # The first seed stays through warm starts, so that held-out jets stay held out.
        seed = self.net_.seed if warm else check_random_state(self.random_state).randint(2**31)
        valid = None
        if X_val is not None:
            valid_inputs, _ = self._read(X_val, "X_val", spec)
            y_val = targets.check_labels(y_val, len(valid_inputs), ("X_val", "y_val"))
            valid = targets.examples(valid_inputs, y_val, sample_weight_val, classes, "_val")
        elif y_val is not None or sample_weight_val is not None:
            raise ValueError("y_val and sample_weight_val need X_val. Pass it too.")
        training, valid = targets.prepare(
            targets.examples(inputs, y, sample_weight, classes),
            valid,
            classes,
            self.class_weight,
            self.validation_fraction,
            seed,
        )
        with private_random_state(seed, resolve_device(self.device)):
            module = self._continued_module() if warm else self._build_module(spec, len(classes))
            history = copy.deepcopy(self.history_) if warm else History()
            net = train(self, module, training, valid, seed, history)
        self._set_fitted(net, classes, spec)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Logits, ``(n_jets, n_classes)``; for two classes, the log-odds of ``classes_[1]``."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities in the order of ``classes_``, in float64 so that they do not tie at 1."""
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of :meth:`predict_proba`."""
        return log_softmax(self._logits(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each jet."""
        best = self._logits(X).argmax(axis=1)
        return self.classes_[best]

    @property
    def module_(self) -> Any:
        return self.net_.module_

    @property
    def history_(self) -> History:
        return self.net_.history

    @property
    def best_epoch_(self) -> int:
        kept = [row["epoch"] for row in self.history_ if row.get("restored")]
        return kept[-1] if kept else 0

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    def _logits(self, X: Any) -> np.ndarray:
        return self._evaluate("__call__", X).astype(np.float64)

    def _evaluate(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self)
        inputs, _ = self._read(X, "X", self.input_spec_)
        result = self._ready_net().evaluate(getattr(self.module_, method), inputs)
        if not (finite := np.isfinite(result).all(axis=1)).all():
            raise FloatingPointError(
                f"The network's output is not finite for jet {finite.argmin()}. Check its features "
                "for huge values."
            )
        return result

    def _ready_net(self) -> TaggerNet:
        """The net, following ``device`` and ``precision`` as they are now."""
        self._validate_params()
        device = resolve_device(self.device)
        if self.net_.device != str(device):
            self.module_.to(device)
        self.net_.device, self.net_.precision = str(device), self.precision
        return self.net_

    def _architecture(self) -> dict[str, Any]:
        """The parameters that a subclass adds, which define the network."""
        shared = {field.name for field in fields(NetworkClassifier)}
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in shared}

    def _continued_module(self) -> torch.nn.Module:
        now, before = self._architecture(), self.architecture_
        if changed := [name for name in now if repr(now[name]) != repr(before[name])]:
            raise ValueError(
                f"warm_start continues the fitted network, but {changed} changed since. Restore "
                "them, or set warm_start=False."
            )
        return copy.deepcopy(self.module_)

    def _set_fitted(self, net: TaggerNet, classes: np.ndarray, spec: dict) -> None:
        self.net_, self.classes_, self.input_spec_ = net, classes, spec
        self.architecture_ = copy.deepcopy(self._architecture())

    def _resolve_batch_size(self, n_rows: int) -> int:
        if self.batch_size != "auto":
            return int(self.batch_size)
        return min(self._paper_batch_size, max(_MIN_AUTO_BATCH, n_rows // _AUTO_STEPS_PER_EPOCH))
