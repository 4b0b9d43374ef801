"""A checkpoint's inputs and outputs, from a data configuration or from arguments."""

import os
from collections.abc import Sequence
from typing import Any

from skjet._configuration import WeaverConfig
from skjet._fitted.network import FittedNetwork
from skjet._weaver.outputs import Outputs
from skjet.preprocessing import JetConstituentFeaturizer


def featurizers_of(
    config: WeaverConfig | None, features: Any, max_particles: int | None
) -> list[JetConstituentFeaturizer]:
    if (config is None) == (features is None):
        raise TypeError("Pass the network's inputs as either config or features.")
    is_path = isinstance(features, str) and features.lower().endswith((".yaml", ".yml", ".json"))
    if is_path or isinstance(features, os.PathLike | WeaverConfig):
        raise TypeError("The second argument is features. Pass a configuration as config=.")
    if config is None:
        given = list(features) if isinstance(features, list | tuple) and features else [features]
        if all(isinstance(item, JetConstituentFeaturizer) for item in given):
            return given
        return [JetConstituentFeaturizer(features, max_particles, "published")]
    if config.needs_fit:
        raise ValueError(
            f"{config.path} leaves its scaling to be found, so it does not say what the network "
            "was trained on. Pass the .auto.yaml that weaver-core wrote, or the preprocess.json."
        )
    if config.jet_features:
        raise ValueError(
            f"Cannot reproduce a network with the per-jet inputs {config.jet_features}: "
            "weaver-core's own networks take none."
        )
    return config.featurizers()


def note_names(featurizers: Sequence[JetConstituentFeaturizer], outputs: Outputs) -> None:
    """The outputs as they are now called, so that an export can keep their order."""
    for step in featurizers:
        if step.configuration and outputs.classes is not None:
            names = {"classes": list(map(str, outputs.classes))}
            step.configuration = {**step.configuration, **names, "targets": list(outputs.targets)}


def outputs_of(
    config: WeaverConfig | None,
    classes: Sequence[Any] | None,
    targets: str | Sequence[str] | None,
) -> Outputs:
    """What the arguments leave open comes from the configuration."""
    if targets is not None:
        targets = [targets] if isinstance(targets, str) else list(targets)
    if config is None:
        return Outputs(classes, targets or ())
    names = config.output_names
    if targets is not None:
        if not set(targets) <= set(names):  # new names
            return Outputs(config.classes if classes is None else classes, targets)
        others = names[: len(names) - len(targets)]
        if [*others, *targets] != names:
            raise ValueError(f"targets must be the last of the outputs {names}, in that order.")
        return Outputs(others if classes is None else classes, targets)
    if len(names) == 1 and "label" in names[0].lower():
        return Outputs(classes)  # a custom label that is the index of the class
    if classes is None and config._outputs_are_unclear:
        raise ValueError(
            f"{config.path} does not say whether {config.targets} are classes or regressed values. "
            f"Pass targets={config.targets} if they are values, or else targets=[]."
        )
    if classes is None:
        return Outputs(config.classes, config.targets if names else ["target"])
    return Outputs(classes, config.targets if len(classes) == len(config.classes) else ())


def check_groups(network: FittedNetwork, featurizers: Sequence[JetConstituentFeaturizer]) -> None:
    """Refuse where weaver-core's network saw padding, or inputs that a configuration lacks."""
    roles = ["mask"] + ["points"] * (network.kind == "ParticleNet")
    roles += ["vectors"] * bool(network.inputs.pair_features)
    for groups in [f.configuration["groups"] for f in featurizers if f.configuration]:
        if lacking := [role for role in roles if role not in groups]:
            raise ValueError(
                f"This {network.kind} takes {lacking}, but the configuration has no such groups "
                f"beside {groups['features']!r}. Pass the one that it was trained with."
            )
    # Only the input norm and a Tagger blank the empty slots that a small jet has for neighbours.
    sees_padding = len(featurizers) == 1 and not network.architecture.get("input_norm", True)
    if sees_padding and not _pads_with_zeros(featurizers[0]):
        raise ValueError(
            "A ParticleNet with use_fts_bn=False sees the padding of its features. It can be "
            "reproduced only with a config that pads them with the constant 0."
        )


def _pads_with_zeros(featurizer: JetConstituentFeaturizer) -> bool:
    if not (described := featurizer.configuration):
        return False
    variables = described["entries"][described["groups"]["features"]]["var_infos"]
    return not any(info["pad"] or name in described["wrapped"] for name, info in variables.items())
