"""The network alone, with the ``preprocess.json`` that CMSSW reads."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from skjet._jets import FlatJets
from skjet._utils import torch_private
from skjet._utils.limits import MAX_PARTICLES
from skjet.export._check import check
from skjet.export._feeds import padded, slot_mask
from skjet.export._graph import Network
from skjet.export._metadata import working_points
from skjet.export._onnx import write_together
from skjet.export._padded import PaddedCollection, PaddedJets
from skjet.export._plan import Plan
from skjet.export._runtime import open_session
from skjet.export._tracing import check_operators, trace
from skjet.nn.padded import PaddedPacking
from skjet.physics import P4
from skjet.physics.features import POSITION, Scaling

_OUTPUTS = ["softmax", "logits"]
_UNBOUNDED = 1e32  # JSON has no infinity
_JET_INPUT = "jet_features"


def to_cmssw(pipeline: Any, folder: str | os.PathLike, X: Any = None, *, opset: int = 18) -> None:
    """Write ``model.onnx``, the network without its featurizer, and ``preprocess.json``.

    The inputs are ``(jets, variables, particles)``, with particles by falling pT. The experiment's
    code computes each variable, under skjet's name and definition, and scales it as the JSON says.
    The parameters and the check are those of :func:`to_onnx`.
    """
    plan = Plan(pipeline, X)
    if plan.shifts:
        raise ValueError("The CMSSW form has no place for a DDT map. Use to_onnx.")
    groups = _groups(plan)
    example = _feeds(plan.transform(plan.jets.take(np.arange(10, 13)))[0], groups)
    axes = {name: {0: "jets"} | ({} if name == _JET_INPUT else {2: "particles"}) for name in groups}
    model = trace(_Graph(Network(plan), groups), example, axes, _OUTPUTS, opset)
    check_operators(model, opset)
    session = open_session(content := model.SerializeToString())

    def run(case: Any) -> dict[str, np.ndarray]:
        outputs = session.run(_OUTPUTS, _feeds(plan.transform(case.jets)[0], groups))
        return dict(zip(("probabilities", "logits"), outputs, strict=True))

    check(plan, run)

    description: dict[str, Any] = {"output_names": list(map(str, plan.estimator.classes_))}
    description["input_names"] = list(groups)
    for name, variables in groups.items():
        description[name] = {
            "var_names": list(variables),
            "min_length": 1,
            "max_length": 1 if name == _JET_INPUT else plan.max_particles() or MAX_PARTICLES,
            "var_infos": {variable: _info(scaling) for variable, scaling in variables.items()},
        }
    if points := working_points(plan):
        description["working_points"] = points
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps(description, indent=2).encode()
    write_together({folder / "model.onnx": content, folder / "preprocess.json": text})


def _groups(plan: Plan) -> dict[str, dict[str, Scaling]]:
    """Each input's variables, and their scaling."""
    spec, fields = plan.spec, plan.taken.collections["constituents"].fields
    names = {"points": POSITION, "pixel_values": spec.image.channels if spec.image else ()}
    groups = {}
    for field in sorted(fields.keys() - set(P4), key=lambda name: (name != "points", name)):
        if field == "features":
            groups["pf_features"] = {
                name: Scaling(*scaling) for name, *scaling in spec.features["constituents"]
            }
        else:
            prefix = "pixel_" * (field == "pixel_values")
            groups[f"pf_{field}"] = {prefix + name: Scaling() for name in names.get(field, [field])}
    if "px" in fields:
        groups["pf_vectors"] = dict.fromkeys((*P4[:3], "energy"), Scaling())
    groups["pf_mask"] = {"mask": Scaling()}
    if plan.spec.jet_features:
        groups[_JET_INPUT] = dict.fromkeys(plan.spec.jet_features, Scaling())
    return groups


def _info(scaling: Scaling) -> dict[str, float]:
    return {
        "median": scaling.shift,
        "norm_factor": scaling.scale,
        "replace_inf_value": 0,
        "lower_bound": max(scaling.low, -_UNBOUNDED),
        "upper_bound": min(scaling.high, _UNBOUNDED),
        "pad": 0,
    }


def _feeds(transformed: FlatJets, groups: dict[str, dict[str, Scaling]]) -> dict[str, np.ndarray]:
    mask = slot_mask(transformed.constituents)
    mask = mask if mask.size else np.zeros((len(transformed), 1), bool)  # min_length
    particles = transformed.particles | {"mask": np.ones(transformed.offsets[-1])}
    particles["vectors"] = np.stack([particles[name] for name in P4], axis=1)
    feeds = {}
    for name, variables in groups.items():
        if name == _JET_INPUT:
            values = np.stack([transformed.jet_column(n) for n in variables], axis=1)[:, None]
        else:
            values = padded(particles[name.removeprefix("pf_")].reshape(-1, len(variables)), mask)
        feeds[name] = np.ascontiguousarray(values.transpose(0, 2, 1), np.float32)
    return feeds


class _Graph(nn.Module):
    def __init__(self, network: Network, groups: dict[str, dict[str, Scaling]]) -> None:
        super().__init__()
        self.network, self.names = network, list(groups)

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        given = dict(zip(self.names, inputs, strict=True))
        mask, per_jet, fields = given.pop("pf_mask")[:, 0] > 0, {}, {}
        if _JET_INPUT in given:
            columns = given.pop(_JET_INPUT)[:, :, 0].unbind(1)
            per_jet = dict(zip(self.network.jet_features, columns, strict=True))
        for name, x in given.items():
            torch_private.assume(x.shape[0] == mask.shape[0])
            torch_private.assume(x.shape[2] == mask.shape[1])
            field, rows = name.removeprefix("pf_"), x.transpose(1, 2).flatten(0, 1)
            is_vector = field in ("vectors", "features", "points", "pixel_values")
            fields["p4" if field == "vectors" else field] = rows if is_vector else rows[:, 0]
        particles = PaddedCollection(PaddedPacking.of(mask), {}, mask, 0).with_fields(fields)
        logits = self.network(PaddedJets({"constituents": particles}, per_jet))[0]
        return logits.softmax(1), logits
