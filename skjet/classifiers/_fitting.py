"""The steps of a classifier's ``fit``."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skjet._jets.per_jet import weights_of
from skjet._training import targets, user_callbacks
from skjet._training.checkpoint import Checkpoint
from skjet._training.data import Examples
from skjet._training.device import private_random_state, resolve_device
from skjet._training.distributed import Processes
from skjet._training.loss import WeightedCrossEntropy
from skjet._training.trainer import train
from skjet._utils.fingerprint import fingerprint
from skjet.classifiers import _fine_tuning


@dataclass
class Objective:
    """A loss, and what it needs to know of each training and validation jet."""

    loss: WeightedCrossEntropy = field(default_factory=WeightedCrossEntropy)
    targets: np.ndarray | None = None
    targets_val: np.ndarray | None = None


def fit(
    classifier: Any,
    objective: Objective,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
) -> None:
    classifier._validate_params()
    warm = classifier.warm_start and classifier.__sklearn_is_fitted__()
    source, architecture = _fine_tuning.starting_point(classifier, warm), classifier._architecture()
    inputs, spec = classifier._read(X, "X", source and source.input_spec_, architecture)
    if source:
        _fine_tuning.check_functions(spec, source)
    y = targets.check_labels(y, len(inputs))
    sample_weight = weights_of(X, sample_weight)
    classes = classifier.classes_ if warm else targets.find_classes(y)
    training, valid = targets.examples(inputs, y, sample_weight, classes), None
    training.targets = objective.targets
    if X_val is not None:
        valid_inputs, _ = classifier._read(X_val, "X_val", spec, architecture)
        y_val = targets.check_labels(y_val, len(valid_inputs), ("X_val", "y_val"))
        sample_weight_val = weights_of(X_val, sample_weight_val)
        valid = targets.examples(valid_inputs, y_val, sample_weight_val, classes, "_val")
        valid.targets = objective.targets_val
    elif y_val is not None or sample_weight_val is not None:
        raise ValueError("y_val and sample_weight_val need X_val. Pass it too.")

    device = resolve_device(classifier.device)
    processes = Processes.join(device)
    _check_same_jets(processes, training, valid)
    checkpoint = None
    if classifier.checkpoint_dir is not None:
        name = _name_of_fit(classifier, source, (training, valid), (classes, spec, objective.loss))
        checkpoint = Checkpoint(classifier.checkpoint_dir, name, processes)
    # The first seed stays through warm starts, so that held-out jets stay held out.
    seed = classifier.net_.seed if warm else _draw_seed(classifier.random_state)
    seed = (
        checkpoint.state["seed"] if checkpoint and checkpoint.state else processes.from_leader(seed)
    )
    training, valid = targets.prepare(
        training, valid, classes, classifier.class_weight, classifier.validation_fraction, seed
    )
    with private_random_state(seed, device):
        module = classifier._build_module(spec, len(classes))
        if source:
            _fine_tuning.inherit_weights(module, source, classes)
        module.freeze(classifier.freeze_backbone)
        module.fixed_norms = classifier.pretrained is not None
        history = copy.deepcopy(classifier.history_.to_list()) if warm else []
        net = train(
            classifier,
            module,
            objective.loss,
            training,
            valid,
            seed,
            history,
            checkpoint,
            processes,
        )
    if checkpoint and classifier.random_state is None:
        checkpoint.delete()  # the next unseeded fit must be a new one
    classifier.net_, classifier.classes_, classifier.input_spec_ = net, classes, spec
    classifier.architecture_ = copy.deepcopy(architecture)


def _draw_seed(random_state: Any) -> int:
    return check_random_state(random_state).randint(2**31)


def _check_same_jets(processes: Processes, training: Examples, valid: Examples | None) -> None:
    if processes.count > 1:
        summary = [(e.y, e.weight, e.inputs.summary()) for e in (training, valid) if e is not None]
        if len(set(processes.gather(fingerprint(summary)))) > 1:
            raise ValueError(
                "The processes were given different jets, so one could train on another's test "
                "set. Pass all the jets to each, and give every split a random_state."
            )


def _name_of_fit(
    classifier: Any, source: Any, sets: tuple[Examples, Examples | None], task: tuple
) -> str:
    ignored = ("checkpoint_dir", "device", "pretrained", "verbose")
    params = {k: v for k, v in classifier.get_params(deep=False).items() if k not in ignored}
    params["callbacks"] = user_callbacks.identity(classifier.callbacks)
    start = source and (source._fitted_state() | {"history": len(source.history_)})
    data = [e and (e.inputs.identity(), e.y, e.weight, e.targets) for e in sets]
    return fingerprint((type(classifier), params, classifier.pretrained is None, data, task, start))
