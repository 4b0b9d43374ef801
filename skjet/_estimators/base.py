"""The scikit-learn estimator around any network, whatever it predicts."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from skorch.history import History

from skjet._estimators import fine_tuning
from skjet._estimators.allocation import AllocationLimit
from skjet._estimators.augmenting import as_bunch
from skjet._estimators.calibration import calibrate
from skjet._estimators.examples import (
    Given,
    check_tasks,
    lean_weights,
    learn_tasks,
    make_examples,
    split_examples,
)
from skjet._estimators.fitting import start_run
from skjet._estimators.parameters import TrainingParameters
from skjet._fitted.inputs import InputSpec
from skjet._fitted.network import FittedNetwork
from skjet._jets.per_jet import weights_of
from skjet._jets.splitting import events_of
from skjet._training import user_callbacks
from skjet._training.checkpoint import epoch_rows
from skjet._training.data import InputRows
from skjet._training.device import is_present, private_random_state, resolve_device
from skjet._training.net import TaggerNet
from skjet._training.objective import Objective
from skjet._training.trainer import build_net, train
from skjet._utils.chain import flatten_chain
from skjet.nn.tagger import Tagger
from skjet.tasks import JetTask, ParticleTask, Task


@dataclass(kw_only=True, repr=False, eq=False)
class NetworkEstimator(TransformerMixin, TrainingParameters, ABC):
    """The training parameters and methods that all of skjet's classifiers and regressors share.

    Parameters
    ----------
    tasks : dict from name to task, optional
        What to learn beside ``y``, from :mod:`skjet.tasks`. A task's parameters are the estimator's
        too, as ``tasks__<name>__weight``.
    recipe : {"tuned", "paper"}, default="tuned"
        What ``"auto"`` means in the next six parameters. ``"tuned"`` is what did best in skjet's
        own measurements. ``"paper"`` is the network's published recipe, without augmentation.
    max_epochs : int or "auto", default="auto"
    batch_size : int or "auto", default="auto"
        The tuned size is the paper's, reduced (not below 32) until an epoch has 100 steps.
        Under ``torchrun`` it counts the jets of all processes together.
    lr : float or "auto", default="auto"
        The peak learning rate. With ``pretrained``, ``"auto"`` is a tenth of the paper's.
    optimizer : str or a ``torch.optim`` class, default="auto"
        ``"adamw"``, ``"adam"``, ``"lion"``, ``"muon"``, ``"ranger"`` or ``"sgd"``. With another
        than the recipe's own, the rate, decay and schedule default to the paper's.
    weight_decay : float or "auto", default="auto"
    schedule : str or callable, default="auto"
        A name from the manual, or a function from progress (0 to 1) to the factor on ``lr``.
        ``"constant"`` leaves the rate to your callbacks.
    validation_fraction : float or None, default=0.1
        Share of each class held out, unless ``fit`` gets ``X_val``. The latest epoch is kept whose
        loss on them is not clearly above the lowest. Jets with the same ``event_index`` stay
        together. With None, every jet is trained on and the last epoch is kept.
    patience : int or None, default=None
        Stop after this many epochs without a lower validation loss.
    augment : "auto", list or None, default="auto"
        Random changes to the training batches, from :mod:`skjet.augment`. ``"auto"`` rotates and
        reflects the jets for most of the fit, wherever that is safe; but not with
        ``recipe="paper"``.
    callbacks : list of skorch callbacks, optional
    device : str, default="auto"
        ``"auto"`` is CUDA where there is one.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        ``"auto"`` is float32, except for training on a GPU that has bfloat16.
    compile : "auto", "graphs" or bool, default="auto"
        True runs the network through ``torch.compile``, which on a CPU needs a C++ compiler and
        replaces skjet's own kernels. ``"graphs"`` also replays the training step on a GPU as CUDA
        graphs. ``"auto"`` does nothing on a CPU; on a GPU it trains skjet's own networks with
        graphs from 200 steps on, and compiles them from 20,000.
    random_state : int, RandomState or None, default=None
        Fits on a CPU repeat bit for bit, given the same number of threads.
    verbose : int or "auto", default="auto"
        1 shows a progress bar, 2 a table of epochs, ``"auto"`` a bar on a terminal or notebook.
    warm_start : bool, default=False
        Start from the fitted weights, and run the schedule for ``max_epochs`` more epochs.
    pretrained : str, path or fitted estimator, optional
        Fine-tune a published model (by name), a file from :func:`skjet.save` or a fitted pipeline.
        It must have this architecture. The output layer is new unless it predicts the same.
        Features, collections and jet inputs may be added, and start without effect.
    head_lr_factor : float, default=50
        With ``pretrained``, the output layer learns this many times faster than the rest.
    freeze_backbone : bool, default=False
        With ``pretrained``, train only the output layer and what is new.
    checkpoint_dir : path, optional
        Save the fit there after each epoch, and every five minutes of an epoch over files. A fit
        with the same data and parameters resumes from it.

    Attributes
    ----------
    task_, tasks_
        The fitted main task, and those further ones that have a head.
    augmentation_ : Bunch
        ``applied`` lists the augmentations of the fit, and ``left_out`` says why others were not.
    history_ : skorch.history.History
    best_epoch_ : int
        The epoch whose weights were kept, counted from 1.
    net_ : skorch.NeuralNet
    module_ : torch.nn.Module
    """

    if TYPE_CHECKING:  # at run time these would become parameters
        net_: TaggerNet = field(init=False)
        task_: Any = field(init=False)

    #: Estimators of one kind can start from each other's weights.
    _kind: ClassVar[str]
    __metadata_request__fit: ClassVar[dict] = dict.fromkeys(
        ("sample_weight", "X_val", "y_val", "sample_weight_val"), True
    )

    # What a classifier or a regressor defines.

    @abstractmethod
    def _check_y(self, y: Any, n_rows: int, names: tuple[str, str]) -> np.ndarray: ...

    @abstractmethod
    def _learn_main_task(self, given: Given, warm: bool) -> JetTask: ...

    # What a network defines.

    @abstractmethod
    def _convert(self, X: Any) -> Any:
        """``X`` in the form that the following take."""

    @abstractmethod
    def _describe(self, given: Given, earlier: InputSpec | None) -> InputSpec:
        """The inputs of a network that is to train on these, going on from ``earlier`` ones."""

    @abstractmethod
    def _read(self, X: Any, name: str, spec: InputSpec, tasks: Mapping[str, Task]) -> InputRows:
        """The network's inputs, which must agree with ``spec``, and the particles' targets."""

    @abstractmethod
    def _build_module(self, spec: InputSpec, n_outputs: int) -> Tagger:
        """A new network with this estimator's architecture."""

    def _read_to_train(
        self, given: Given, spec: InputSpec, main: Task, tasks: Mapping[str, Task]
    ) -> tuple[InputRows, Mapping[str, Any]]:
        """Inputs that can be augmented, and the record of how they will be."""
        return self._read(given.X, "X", spec, tasks), {}

    def _check_module(self, module: Tagger, spec: InputSpec, inputs: InputRows) -> None:
        """Before training. skjet's own networks are checked by its tests."""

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
            For a regressor, also ``(n_jets, n_targets)``.
        sample_weight : array-like of shape (n_jets,), optional
            By default the jets' field ``weight``. May be negative. Only ratios matter; jets of zero
            weight are left out.
        X_val, y_val, sample_weight_val : optional
            A validation set, transformed like ``X``, instead of ``validation_fraction``.
        """
        self._validate_params()
        if X_val is None and (y_val is not None or sample_weight_val is not None):
            raise ValueError("y_val and sample_weight_val need X_val. Pass it too.")
        warm = self.warm_start and self.__sklearn_is_fitted__()
        source = self._starting_point(warm)
        given = {"X": self._given(X, y, sample_weight, "")}
        if X_val is not None:
            given["X_val"] = self._given(X_val, y_val, sample_weight_val, "_val")
        if not given["X"].weight.any():
            raise ValueError("All sample weights are zero, or there are no jets to train on.")
        tasks = check_tasks(self.tasks)
        spec = self._describe(given["X"], source.inputs if source else None)
        main, tasks = self._learn_main_task(given["X"], warm), learn_tasks(tasks, given["X"])
        inputs, augmentation = self._read_to_train(given["X"], spec, main, tasks)
        events = events_of(given["X"].X)
        sets = [make_examples(inputs, given["X"], main, tasks)]
        if held := given.get("X_val"):
            sets.append(make_examples(self._read(held.X, "X_val", spec, tasks), held, main, tasks))
        settings = self._settings()
        run = start_run(
            sets,
            settings.device,
            random_state=self.random_state,
            earlier_seed=self.net_.seed if warm else None,
            history=copy.deepcopy(self.history_.to_list()) if warm else [],
            checkpoint_dir=self.checkpoint_dir,
            identity=(self._identity(source), spec, main, tasks, events),
        )
        training, valid = split_examples(
            sets[0], sets[1] if len(sets) > 1 else None, events, self.validation_fraction, run.seed
        )
        del sets, events  # each has a number for every jet
        with private_random_state(run.seed, settings.device):
            module, with_heads = self._build_with_heads(spec, main, tasks)
            if source:
                fine_tuning.inherit_weights(module, main, with_heads, source, training.inputs)
                module.n_pretrained_extensions = (
                    self.module_.n_pretrained_extensions if warm else len(source.inputs.stages) - 1
                )
            self._check_module(module, spec, training.inputs)
            module.freeze(self.freeze_backbone)
            module.fixed_norms = self.pretrained is not None
            net = train(settings, module, Objective(main, tasks, with_heads), training, valid, run)
            if valid is not None:
                calibrate(net, main, with_heads, valid)
        if run.checkpoint and self.random_state is None:
            run.checkpoint.delete()  # the next unseeded fit must be a new one
        self.net_, self.input_spec_, self.task_, self.tasks_ = net, spec, main, with_heads
        self.architecture_ = copy.deepcopy(self._architecture())
        self.augmentation_ = as_bunch(augmentation)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Jet embeddings, ``(n_jets, width)``: what the output layer sees."""
        return self._evaluate("embed", X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names for the columns of :meth:`transform`."""
        check_is_fitted(self)
        width = self.module_.output.in_features
        return np.array([f"embedding{i}" for i in range(width)], dtype=object)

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

    def __setstate__(self, state: dict) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._leave_absent_gpu()

    def _leave_absent_gpu(self) -> None:
        if str(self.device).startswith("cuda") and not is_present(self.device):
            self.device = "auto"

    def _evaluate(
        self, method: str, X: Any, finish: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> np.ndarray:
        """``finish`` gets some of the outputs at a time, so that only its results fill memory."""
        check_is_fitted(self)

        def checked(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
            if not (finite := np.isfinite(values).all(axis=1)).all():
                raise FloatingPointError(
                    f"The network's output is not finite for jet {rows[~finite].min()}. Check its "
                    "features for huge values."
                )
            return finish(values)

        inputs = self._as_fitted()._read(self._convert(X), "X", self.input_spec_, {})
        return self._ready_net().evaluate(getattr(self.module_, method), inputs, checked)

    def _ready_net(self) -> TaggerNet:
        """The net, following ``device``, ``precision`` and ``compile`` as they are now."""
        self._validate_params()
        device = resolve_device(self.device)
        if self.net_.device != str(device):
            self.module_.to(device)
        self.net_.device, self.net_.precision = str(device), self.precision
        self.net_.compile = self.compile
        return self.net_

    def _given(self, X: Any, y: Any, sample_weight: Any, suffix: str) -> Given:
        X = self._convert(X)
        y = self._check_y(y, len(X), (f"X{suffix}", f"y{suffix}"))
        weight = lean_weights(weights_of(X, sample_weight), len(y), f"sample_weight{suffix}")
        return Given(X, y, weight)

    def _starting_point(self, warm: bool) -> FittedNetwork | None:
        """The network to take weights from, if any."""
        if not warm and self.pretrained is None:
            if self.freeze_backbone:
                raise ValueError("freeze_backbone would keep random weights. Set pretrained too.")
            return None
        source = self._fitted_network() if warm else self._pretrained_network()
        if isinstance(source, str) or source.kind != self._kind:
            other = source if isinstance(source, str) else source.kind
            raise ValueError(
                f"{type(self).__name__} cannot start from a {other}. Use a network of the same "
                "kind as the pretrained one."
            )
        before = self._default_architecture() | source.architecture
        fine_tuning.check_architecture(
            self._architecture(), before, "fitted" if warm else "pretrained"
        )
        return source

    def _pretrained_network(self) -> FittedNetwork | str:
        if isinstance(self.pretrained, str | os.PathLike):
            code = [x for x in self._architecture().values() if hasattr(x, "__qualname__")]
            users = [*code, *map(type, (self.tasks or {}).values())]
            return fine_tuning.named_network(self.pretrained, users)
        if (source := flatten_chain(self.pretrained)[-1]) is self:
            raise ValueError(
                "A model cannot be its own source. Use warm_start=True, or clone it first."
            )
        if not isinstance(source, NetworkEstimator):
            return type(source).__name__
        if not source.__sklearn_is_fitted__():
            raise ValueError(
                "The pretrained estimator is not fitted. A search clones the values in its grid: "
                "list paths from skjet.save there, or wrap each in sklearn.frozen.FrozenEstimator."
            )
        return source._fitted_network()

    def _identity(self, source: FittedNetwork | None) -> Any:
        """What a checkpoint knows this estimator's fit by, beside the data."""
        ignored = ("checkpoint_dir", "device", "pretrained", "verbose")
        params = {k: v for k, v in self.get_params(deep=False).items() if k not in ignored}
        params["callbacks"] = user_callbacks.identity(self.callbacks)
        start = source and (source.to_state() | {"history": len(source.history)})
        return type(self), params, self.pretrained is None, start

    def _build_with_heads(
        self, spec: InputSpec, main: JetTask, tasks: Mapping[str, Task]
    ) -> tuple[Tagger, dict[str, Task]]:
        """The whole network, and the tasks that have a head in it."""
        module, with_heads = self._build_module(spec, main.n_outputs), {}
        for name, task in tasks.items():
            if module.add_head(task.make_head, isinstance(task, ParticleTask)):
                with_heads[name] = task
        return module, with_heads

    def _as_fitted(self) -> Self:
        """Parameters that were set after ``fit`` do not change the network."""
        return self._with_architecture(self.architecture_)

    def _bare_copy(self) -> Self:
        """An estimator with this fitted network and none of the training parameters."""
        bare = type(self)(**self.architecture_)
        bare.__dict__.update({name: x for name, x in vars(self).items() if name.endswith("_")})
        return bare

    def _fitted_network(self) -> FittedNetwork:
        return FittedNetwork(
            self._kind,
            self.architecture_,
            self.input_spec_,
            self.task_,
            self.module_.state_dict(),
            self.tasks_,
            epoch_rows(self.history_),
            self.net_.seed,
            dict(self.augmentation_),
        )

    def _fitted_state(self) -> dict[str, Any]:
        """All that a model file keeps of a fit."""
        return self._fitted_network().to_state() if self.__sklearn_is_fitted__() else {}

    def _restore(self, state: dict[str, Any]) -> None:
        self._adopt(FittedNetwork.from_state(state))

    def _adopt(self, network: FittedNetwork) -> None:
        builder = self._with_architecture(network.architecture)
        builder._validate_params()
        with self._building_to_load(), AllocationLimit(network.weights):
            module, _ = builder._build_with_heads(network.inputs, network.task, network.tasks)
        if next(module.parameters()).is_meta:
            module.to_empty(device="cpu")
        try:
            module.load_state_dict(network.weights)
        except RuntimeError as error:
            raise ValueError(f"Cannot reproduce this network. {error}") from None
        objective = Objective(network.task, network.tasks, network.tasks)
        self.net_ = build_net(
            self._net_class, module.eval(), objective, network.seed, network.history, verbose=0
        )
        self.input_spec_, self.architecture_ = network.inputs, builder._architecture()
        self.task_, self.tasks_ = network.task, network.tasks
        self.augmentation_ = as_bunch(network.augmentation)
        self._leave_absent_gpu()

    def _building_to_load(self) -> AbstractContextManager:
        """Without drawing random weights, which would have to wait for other threads' fits."""
        return torch.device("meta")
