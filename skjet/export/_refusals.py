"""The pipeline's checks of jets, which a graph cannot make."""

from typing import Any

import numpy as np
import torch

from skjet._jets import FlatJets
from skjet._jets.flat import COLLECTION, Collection
from skjet._jets.scale import PtRange
from skjet._jets.schema import INPUT_POSITION
from skjet.export._feeds import Inputs
from skjet.physics.features import CATEGORICAL, Particles
from skjet.preprocessing._selection import Rule, check_values


def check_jets(jets: FlatJets, inputs: Inputs, metadata: dict[str, Any]) -> None:
    if pt_range := metadata.get("pt_range"):
        PtRange(*pt_range).check(jets)
    features = {COLLECTION: metadata["features"]} | metadata.get("other_features", {})
    for name, fields in inputs.collections.items():
        particles = jets.collections[name]
        if INPUT_POSITION in particles.fields and particles.schema.truncated:
            raise ValueError("X has been truncated. Pass jets as the pipeline takes them.")
        if particles.has_momenta and "p4" not in fields:
            raise ValueError(
                f"The file was written for {name!r} without four-momenta, but these have them. "
                "Export it again with jets like these: to_onnx(pipeline, path, X)."
            )
        rule = Rule(name, None, inputs.stored_columns(jets), axis_correction=inputs.axis_correction)
        check_values(jets, rule, particles.fields.keys() & fields)
        if "pdgId" in fields and "pdgId" in particles.fields:
            _check_types(particles, fields, features.get(name, []))


def _check_types(particles: Collection, inputs: list[str], features: list[str]) -> None:
    """The pipeline would take a stored charge or flag, where the file derives it from pdgId."""
    given = particles.fields.keys() & inputs
    derived = Particles(given, lambda name: torch.tensor(particles.fields[name].astype(np.int64)))
    for name in sorted(particles.fields.keys() & features & set(CATEGORICAL) - set(inputs)):
        particles.reject(
            derived[name].numpy() != particles.fields[name],
            f"The file takes {name!r} from pdgId, which disagrees with that field",
            "Export it again with jets like these: to_onnx(pipeline, path, X).",
        )
