"""The scikit-learn estimator around any network."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted
from skorch.history import History

from skjet._jets.per_jet import weights_of
from skjet._training import user_callbacks
from skjet._training.checkpoint import epoch_rows
from skjet._training.data import InputRows
from skjet._training.device import is_present, private_random_state, resolve_device
from skjet._training.net import TaggerNet
from skjet._training.optimizers import OPTIMIZERS
from skjet._training.schedules import SCHEDULES
from skjet._training.trainer import build_net
from skjet.classifiers._fitting import Objective, fit
from skjet.nn.tagger import Tagger

POSITIVE_INT = Interval(Integral, 1, None, closed="left")


@dataclass(kw_only=True, repr=False, eq=False)
class NetworkClassifier(ClassifierMixin, TransformerMixin, BaseEstimator, ABC):
    """The training parameters and methods that all of skjet's classifiers share.

    Parameters
    ----------
    max_epochs : int
    batch_size : int or "auto", default="auto"
        ``"auto"`` is the paper's size, reduced (not below 32) until an epoch has 100 steps.
        Under ``torchrun`` it counts the jets of all processes together.
    lr : float or "auto", default="auto"
        The peak learning rate. ``"auto"`` is the paper's, or a tenth of it with ``pretrained``.
    optimizer : {"adamw", "adam", "lion", "muon", "ranger", "sgd"} or a ``torch.optim`` class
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
    compile : bool or "graphs", default=False
        Run the network through ``torch.compile``; with ``"graphs"``, train with CUDA graphs too.
        Meant for GPUs: on a CPU it needs a C++ compiler and replaces skjet's own kernels.
    random_state : int, RandomState or None, default=None
        Fits on a CPU repeat bit for bit, given the same number of threads.
    verbose : int or "auto", default="auto"
        1 shows a progress bar, 2 a table of epochs, ``"auto"`` a bar on a terminal or notebook.
    warm_start : bool, default=False
        Start from the fitted weights, and run the schedule for ``max_epochs`` more epochs.
    pretrained : str, path or fitted estimator, optional
        Fine-tune a published model (by name), a file from :func:`skjet.save` or a fitted pipeline.
        It must have this architecture. The output layer is new unless the classes are the same.
    head_lr_factor : float, default=50
        With ``pretrained``, the output layer learns this many times faster than the rest.
    freeze_backbone : bool, default=False
        With ``pretrained``, train the output layer only.
    checkpoint_dir : path, optional
        Save the fit there after each epoch, and every five minutes of an epoch over files. A fit
        with the same data and parameters resumes from it.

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
    lr: float | str = "auto"
    optimizer: str | Callable[..., torch.optim.Optimizer] = "adamw"
    weight_decay: float = 1e-4
    schedule: str | Callable[[float], float] = "one_cycle"
    validation_fraction: float | None = 0.1
    patience: int | None = None
    class_weight: dict | str | None = None
    callbacks: list | None = None
    device: str | torch.device = "auto"
    precision: str = "auto"
    compile: bool | str = False
    random_state: int | np.random.RandomState | None = None
    verbose: int | str = "auto"
    warm_start: bool = False
    pretrained: Any = None
    head_lr_factor: float = 50.0
    freeze_backbone: bool = False
    checkpoint_dir: str | os.PathLike | None = None

    if TYPE_CHECKING:  # at run time these would become parameters
        net_: TaggerNet = field(init=False)
        classes_: np.ndarray = field(init=False)

    _paper_lr: ClassVar[float] = 1e-3
    _paper_batch_size: ClassVar[int] = 512
    _parameter_constraints: ClassVar[dict] = {
        "max_epochs": [POSITIVE_INT],
        "batch_size": [POSITIVE_INT, StrOptions({"auto"})],
        "lr": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "optimizer": [StrOptions(set(OPTIMIZERS)), callable],
        "weight_decay": [Interval(Real, 0, None, closed="left")],
        "schedule": [StrOptions(set(SCHEDULES)), callable],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither"), None],
        "patience": [POSITIVE_INT, None],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "callbacks": [list, tuple, None],
        "device": [str, torch.device],
        "precision": [StrOptions({"auto", "float32", "bfloat16"})],
        "compile": ["boolean", StrOptions({"graphs"})],
        "random_state": ["random_state"],
        "verbose": ["verbose", StrOptions({"auto"})],
        "warm_start": ["boolean"],
        "pretrained": [str, os.PathLike, BaseEstimator, None],
        "head_lr_factor": [Interval(Real, 0, None, closed="left")],
        "freeze_backbone": ["boolean"],
        "checkpoint_dir": [str, os.PathLike, None],
    }
    __metadata_request__fit: ClassVar[dict] = dict.fromkeys(
        ("sample_weight", "X_val", "y_val", "sample_weight_val"), True
    )
    __metadata_request__score: ClassVar[dict] = {"sample_weight": True}

    @abstractmethod
    def _read(
        self, X: Any, name: str, spec: dict | None, architecture: dict
    ) -> tuple[InputRows, dict]:
        """The network's inputs and their description, which must agree with ``spec`` if given."""

    @abstractmethod
    def _build_module(self, spec: dict, n_classes: int) -> Tagger:
        """A new network with this estimator's architecture."""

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
        fit(self, Objective(), X, y, sample_weight, X_val, y_val, sample_weight_val)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Jet embeddings, ``(n_jets, width)``: what the output layer sees."""
        return self._evaluate("embed", X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names for the columns of :meth:`transform`."""
        check_is_fitted(self)
        width = self.module_.output.in_features
        return np.array([f"embedding{i}" for i in range(width)], dtype=object)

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
        best = self._evaluate("__call__", X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of :meth:`predict`."""
        return super().score(X, y, weights_of(X, sample_weight))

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __sklearn_clone__(self) -> Self:
        """A clone keeps ``pretrained`` fitted, so that every fold starts from its weights."""
        bare = copy.copy(self)
        bare.pretrained = bare.callbacks = None
        twin = BaseEstimator.__sklearn_clone__(bare)
        twin.pretrained, twin.callbacks = self.pretrained, user_callbacks.for_clone(self.callbacks)
        return twin

    def __getstate__(self) -> dict:
        return super().__getstate__() | {"callbacks": user_callbacks.for_pickle(self.callbacks)}

    def __setstate__(self, state: dict) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._leave_absent_gpu()

    def _leave_absent_gpu(self) -> None:
        if str(self.device).startswith("cuda") and not is_present(self.device):
            self.device = "auto"

    def _logits(self, X: Any) -> np.ndarray:
        return self._evaluate("__call__", X).astype(np.float64)

    def _evaluate(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self)
        inputs, _ = self._read(X, "X", self.input_spec_, self.architecture_)
        result = self._ready_net().evaluate(getattr(self.module_, method), inputs)
        if not (finite := np.isfinite(result).all(axis=1)).all():
            raise FloatingPointError(
                f"The network's output is not finite for jet {finite.argmin()}. Check its features "
                "for huge values."
            )
        return result

    def _ready_net(self) -> TaggerNet:
        """The net, following ``device``, ``precision`` and ``compile`` as they are now."""
        self._validate_params()
        device = resolve_device(self.device)
        if self.net_.device != str(device):
            self.module_.to(device)
        self.net_.device, self.net_.precision = str(device), self.precision
        self.net_.compile = self.compile
        return self.net_

    def _architecture(self) -> dict[str, Any]:
        """The parameters that a subclass adds, which define the network."""
        shared = {f.name for f in fields(NetworkClassifier)}
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in shared}

    def _fitted_state(self) -> dict[str, Any]:
        """All that a model file keeps of a fit. Released files fix these keys."""
        if not self.__sklearn_is_fitted__():
            return {}
        return {
            "classes": self.classes_,
            "inputs": self.input_spec_,
            "architecture": self.architecture_,
            "weights": self.module_.state_dict(),
            "history": epoch_rows(self.history_),
            "seed": self.net_.seed,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        classes, spec, architecture = state["classes"], state["inputs"], state["architecture"]
        architecture = self._architecture() | architecture  # older files lack newer parameters
        with private_random_state(0, torch.device("cpu")):
            module = replace(self, **architecture)._build_module(spec, len(classes))
        try:
            module.load_state_dict(state["weights"])
        except RuntimeError as error:
            raise ValueError(f"Cannot reproduce this network. {error}") from None
        self.net_ = build_net(module.eval(), state["seed"], state["history"], verbose=0)
        self.classes_, self.input_spec_, self.architecture_ = classes, spec, architecture
        self._leave_absent_gpu()
