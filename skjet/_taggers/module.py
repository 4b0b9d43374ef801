"""A user's own network."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ClassVar, Self, TypeVar, cast

import torch
from torch import nn

from skjet._estimators.classifier import NetworkClassifier
from skjet._estimators.examples import spread_out
from skjet._estimators.inputs import Needs
from skjet._estimators.jets import JetNetwork
from skjet._estimators.regressor import NetworkRegressor
from skjet._fitted.inputs import InputSpec
from skjet._taggers.module_checks import check_module
from skjet._training.data import InputRows
from skjet._training.device import private_random_state
from skjet.nn.backbone import Backbone
from skjet.nn.padded_module import PaddedModule, total_features
from skjet.nn.tagger import Tagger

_PREFIX = "module__"
_INPUTS = ("features", "points", "p4", "pairs")
_CHECKED_JETS = 12
_Class = TypeVar("_Class", bound=type)


@dataclass(repr=False, eq=False)
class _Module(JetNetwork):
    module: Callable[..., nn.Module] | None = None

    _kind: ClassVar[str] = "Module"
    _parameter_constraints: ClassVar[dict] = {"module": [callable]}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, with those of the module that have been set."""
        return super().get_params(deep) | self._module_params()

    def set_params(self, **params: Any) -> Self:
        """Set parameters, such as ``module__width``."""
        self.__dict__.update({name: params.pop(name) for name in list(params) if _is_modules(name)})
        return super().set_params(**params)

    def _module_params(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if _is_modules(name)}

    def _architecture(self) -> dict[str, Any]:
        return super()._architecture() | self._module_params()

    def _is_packed(self) -> bool:
        return isinstance(self.module, type) and issubclass(self.module, Backbone)

    def _needs(self) -> Needs:
        if isinstance(self.module, nn.Module):
            raise TypeError(
                "module must be a class, since every fit builds a new network: "
                f"module={type(self.module).__name__}, with its arguments as module__width=64."
            )
        inputs = cast(Backbone, self.module).inputs if self._is_packed() else ("features",)
        if isinstance(inputs, str) or not set(inputs) <= set(_INPUTS):
            raise ValueError(
                f"A backbone's inputs must be a tuple among {_INPUTS}; got {inputs!r}."
            )
        return replace(
            super()._needs(),
            features="required" if {"features", "points"} & set(inputs) else "optional",
            points="points" in inputs,
            momenta="p4" in inputs,
            pairs="pairs" in inputs,
        )

    def _build_backbone(self, spec: InputSpec) -> Backbone:
        assert self.module is not None
        params = {name.removeprefix(_PREFIX): x for name, x in self._module_params().items()}
        if self._is_packed():
            backbone = self.module(spec.n_features, **params)
            if not isinstance(backbone, Backbone) or not hasattr(backbone, "width"):
                raise ValueError(f"{type(backbone).__name__} must set self.width in __init__.")
            return backbone
        module = self.module(total_features(spec.n_features), **params)
        if isinstance(module, Backbone):
            raise TypeError("Pass a Backbone as its class, with its arguments as module__width=64.")
        return PaddedModule(module, spec.n_features)

    def _building_to_load(self) -> AbstractContextManager:
        """It may keep tensors that are not among its weights, so it has to be built for real."""
        return private_random_state(0, torch.device("cpu"))

    def _check_module(self, module: Tagger, spec: InputSpec, inputs: InputRows) -> None:
        few = spread_out(inputs, _CHECKED_JETS)
        with torch.no_grad(), torch.random.fork_rng([]):
            name = getattr(self.module, "__name__", "It")
            check_module(module, self._build_backbone(spec), few, name)


def _is_modules(name: str) -> bool:
    return name.startswith(_PREFIX)


def _with_module_params(cls: _Class) -> _Class:
    """As in skorch, the constructor also takes ``module__<name>``."""
    plain = cls.__init__  # type: ignore[misc]

    @wraps(plain)
    def __init__(self: Any, *args: Any, **params: Any) -> None:
        self.__dict__.update({name: params.pop(name) for name in list(params) if _is_modules(name)})
        plain(self, *args, **params)

    cls.__init__ = __init__  # type: ignore[misc]
    return cls


@_with_module_params
@dataclass(repr=False, eq=False)
class ModuleClassifier(_Module, NetworkClassifier):
    """Your own network as a tagger, with all that skjet's own have.

    ``fit`` refuses a network whose output for a jet depends on padding, on the other jets, or on
    random tensors that a model file would not hold. The training parameters are described in
    :class:`skjet.NetworkEstimator`.

    Parameters
    ----------
    module : class
        Built as ``module(n_features, **params)``. Either a plain ``torch.nn.Module``, from padded
        ``features`` of shape (jets, slots, n_features) and a boolean ``mask`` of shape (jets,
        slots) to (jets, width); or a :class:`skjet.nn.Backbone` on packed jets.
    module__<name> : optional
        The module's own parameters.
    head : int or sequence of int, default=()
        Widths of hidden layers between the module and the output layer.
    dropout : float, default=0.1
        In those layers.
    jet_features : sequence of str, default=()
        Per-jet fields to normalise and feed into the head.
    """


@_with_module_params
@dataclass(repr=False, eq=False)
class ModuleRegressor(_Module, NetworkRegressor):
    """The network of :class:`ModuleClassifier` as a regressor."""
