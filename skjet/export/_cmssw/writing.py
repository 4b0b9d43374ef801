"""``to_cmssw``."""

import copy
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skjet._jets import FlatJets
from skjet._jets.flat import COLLECTION
from skjet.export._check import Case, check, differs
from skjet.export._cmssw import sources as from_producer
from skjet.export._cmssw.graph import ProducerGraph
from skjet.export._cmssw.outputs import Layout
from skjet.export._cmssw.rehearsal import Rehearsal
from skjet.export._cmssw.sources import Mapped, Source
from skjet.export._onnx import write_together
from skjet.export._padded import SPARE_SLOTS
from skjet.export._plan import Plan
from skjet.export._runtime import open_session
from skjet.export._tracing import check_operators, trace
from skjet.preprocessing import JetConstituentFeaturizer
from skjet.preprocessing._base import AxisTransformer
from skjet.preprocessing._selection import select

_NO_FRAME = "CMSSW's producer gives neither a jet's azimuth nor the sign of its η"


def to_cmssw(
    pipeline: Any,
    folder: str | os.PathLike,
    X: Any = None,
    *,
    variables: Mapping[str, str] | None = None,
    puppi: bool | None = None,
    opset: int = 15,
) -> None:
    """Write the ``model.onnx`` and ``preprocess.json`` that CMSSW's stock producer of tags loads.

    The inputs are variables of its ``DeepBoostedJetTagInfoProducer``. The one output has the
    classes' probabilities, and then regressed values and quantiles; the JSON's ``output_names``
    gives their order. A model that came from a configuration keeps its groups and their scaling.
    The model is checked before it is written, as in :func:`to_onnx`.

    Parameters
    ----------
    pipeline, X
        As in :func:`to_onnx`.
    folder : path
    variables : dict, optional
        For a feature or field that the producer is not known to supply: the name of its variable,
        or an expression of such, as in ``{"hcal": "pfcand_hcalFrac", "sv.d3d": "10 * sv_d3d"}``.
    puppi : bool, optional
        Whether the constituents' momenta had their PUPPI weights in training, as the readers give
        them for ``FatJet`` and Run 3's ``Jet``. A model that uses four-momenta needs it.
    opset : int, default=15
        The newest that CMSSW's releases before 2023 can load.
    """
    plan, mapped = Plan(pipeline, X), Mapped(variables)
    if plan.tree_encoder:
        raise ValueError("CMSSW's producer cannot make a Lund tree. Use to_onnx.")
    if plan.shifts:
        raise ValueError("The CMSSW form has no place for a DDT map. Use to_onnx.")
    steps, plan = _with_stand_ins(plan, mapped)
    sources = _sources(plan, mapped, bool(puppi))
    if puppi is None and any(source.momenta for source in sources.values()):
        raise ValueError(
            "The model does not record whether its constituents had PUPPI weights. Pass puppi=True "
            "for FatJet and for Run 3's Jet, or puppi=False for Run 2's Jet and others without."
        )
    puppi = bool(puppi)
    rehearsal = Rehearsal(sources, puppi)
    plan = plan.changed(jets=rehearsal.with_variables(plan.jets))
    if any(source.momenta for source in sources.values()):
        _check_needs_no_frame(plan, rehearsal)

    configuration: Any = next((s.configuration for s in steps if vars(s).get("configuration")), {})
    layout = Layout.of(plan, configuration.get("classes", []), configuration.get("targets", []))
    groups = {name: x for source in sources.values() for name, x in source.groups.items()}
    axes = {
        name: {0: "jets"} | ({2: f"n_{key}"} if key else {})
        for key, source in sources.items()
        for name in source.groups
    }
    example = rehearsal.feeds(rehearsal.as_produced(plan.jets.take(np.arange(3))), SPARE_SLOTS)
    output = "softmax" if list(layout.parts) == ["probabilities"] else "output"
    model = trace(
        ProducerGraph(plan, steps, sources, layout, puppi), example, axes, [output], opset
    )
    check_operators(model, opset)
    session = open_session(content := model.SerializeToString())

    def run(case: Case) -> dict[str, np.ndarray]:
        return layout.split(session.run(None, rehearsal.feeds(case.jets))[0])

    check(plan, run, prepare=rehearsal.as_produced)
    description = {"output_names": layout.names, "input_names": list(groups)} | groups
    if points := layout.working_points(plan):
        description["working_points"] = points
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    text = json.dumps(description, indent=2, allow_nan=False).encode()
    write_together({folder / "model.onnx": content, folder / "preprocess.json": text})


def _with_stand_ins(plan: Plan, mapped: Mapped) -> tuple[list[Any], Plan]:
    """The steps for the graph, and a plan with the same ones on jets that store no momentum.

    In CMSSW that of a jet without its correction is the sum of its constituents.
    """
    steps, jets, rng = list(plan.steps), plan.jets, np.random.default_rng(0)
    for place, step in enumerate(steps):
        if isinstance(step, JetConstituentFeaturizer):
            particles = jets.collections[step.collection]
            steps[place], new = from_producer.with_stand_ins(step, mapped, particles.fields)
            fields = particles.fields | {n: rng.random(particles.offsets[-1], "f") for n in new}
            jets = jets.with_collection(step.collection, replace(particles, fields=fields))
    for step in steps:
        if isinstance(step, AxisTransformer) and step._axis_correction() == "kept":
            _check_needs_no_correction(step, jets)
    on_sums = [
        copy.copy(step).set_params(jet_axis="constituents") if vars(step).get("jet_axis") else step
        for step in steps
    ]
    spec = replace(plan.spec, expressions={}, axis_columns={})
    return steps, plan.changed(steps=on_sums, jets=jets, spec=spec)


def _sources(plan: Plan, mapped: Mapped, puppi: bool) -> dict[str | None, Source]:
    sources: dict[str | None, Source] = {}
    for name in sorted(plan.inputs.collections, key=lambda name: name != COLLECTION):
        own = [s for s in plan.steps if isinstance(s, JetConstituentFeaturizer)]
        own, fields = [s for s in own if s.collection == name], plan.inputs.collections[name]
        for step in own:
            from_producer.check_not_redefined(step, mapped)
        is_plain = len(own) == 1 and "p4" not in fields
        source = from_producer.configured(own[0], mapped) if is_plain else None
        sources[name] = source or from_producer.derived(name, fields, own, mapped, puppi)
        if sources[name].momenta and not getattr(sources.get(COLLECTION), "momenta", None):
            raise ValueError(
                f"The four-momenta of {name!r} can only be rebuilt beside those of the "
                "constituents. Train on its fields alone, such as pt, mass, etarel and phirel."
            )
    sources[None] = from_producer.of_jets(plan.inputs.per_jet, mapped)
    mapped.check_all_used()
    return sources


def _check_needs_no_correction(step: Any, jets: FlatJets) -> None:
    if isinstance(step, JetConstituentFeaturizer):
        raw = next(select(jets, step._rule()))
        corrected = replace(raw, stored=2 * raw.stored)
        a, b = (step._columns(selection.variables(), None) for selection in (raw, corrected))
        names = [name for name in a if not a[name].allclose(b[name], 1e-3, 1e-4, equal_nan=True)]
    else:
        names = ["the images"] * (step.normalization == "jet_pt")
    if names:
        raise ValueError(
            f"{names} were measured from the jets' corrected momentum, but the producer's jets may "
            "be raw. If yours are corrected, say so: variables={'log_pt_rel': 'pfcand_ptrel_log', "
            "'log_energy_rel': 'pfcand_erel_log'} holds with use_puppiP4. Or train on jets with a "
            "jet_rawFactor, or with jet_axis='constituents'."
        )


def _check_needs_no_frame(plan: Plan, rehearsal: Rehearsal) -> None:
    given, turned = (rehearsal.as_produced(plan.jets, turned) for turned in (False, True))
    before, after = (plan.transform(jets)[0] for jets in (given, turned))
    for key, features in plan.spec.features.items():
        if features:
            a, b = (jets.collections[key].fields["features"] for jets in (before, after))
            odd = (np.abs(a - b) > 0.01 * (1 + np.abs(a))).mean(axis=0) > 0.1
            if names := [feature.name for feature, bad in zip(features, odd, strict=True) if bad]:
                raise ValueError(
                    f"{_NO_FRAME}, so it cannot supply {names}. Train without, or say what does "
                    "with variables=."
                )
    # A quarter turn and a mirror round nothing, so they change no pair's mass.
    for key in plan.inputs.collections:
        if (particles := turned.collections[key]).has_momenta:
            x = particles.fields
            moved = x | {"px": -x["py"], "py": x["px"], "pz": -x["pz"]}
            given = given.with_collection(key, replace(particles, fields=moved))
    plan = plan.changed(spec=replace(plan.spec, noisy_self_pairs=False))  # those are only rounding
    if differs(plan, given, turned):
        raise ValueError(
            f"{_NO_FRAME}, but this network's results depend on them. Use one that takes angles "
            "to the jet, such as ParticleNet or ParT, or deploy it with to_onnx."
        )
