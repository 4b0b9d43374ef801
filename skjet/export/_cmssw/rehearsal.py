"""A stand-in for the producer, with which an export is tried before it is written."""

from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import numpy as np
import torch
from torch import Tensor

from skjet._jets import FlatJets
from skjet._jets.axis import summed_axis
from skjet._jets.flat import Collection
from skjet.export._cmssw import producer
from skjet.export._cmssw.graph import evaluate
from skjet.export._cmssw.sources import Source
from skjet.export._feeds import padded
from skjet.physics import P4
from skjet.physics.features import Particles

_CARRIED = "producer_"  # the start of the fields in which jets carry the variables


@dataclass
class Rehearsal:
    sources: dict[str | None, Source]
    puppi: bool

    def with_variables(self, jets: FlatJets) -> FlatJets:
        """A variable has the values of the field that equals it, or else random ones."""
        rng = np.random.default_rng(0)
        for key, source in self.sources.items():
            particles = _rows(jets, key, source)
            equal = {x.text: particles.fields[field] for field, x in source.formulas.items()}
            if "pdgId" in source.formulas:  # which needs flags that exclude one another
                equal = {name: x for name, x in equal.items() if name not in producer.FLAGS}
            size, values = particles.offsets[-1], {}
            flag = rng.choice([*producer.FLAGS, "none"], size)
            for name in source.variables:
                drawn = flag == name if name in producer.FLAGS else rng.uniform(0.1, 1, size)
                values[_CARRIED + name] = equal.get(name, drawn).astype(np.float32)
            if source.mask:
                values[_CARRIED + source.mask] = np.ones(size, np.float32)
            jets = _with_fields(jets, key, values)
        return jets

    def as_produced(self, jets: FlatJets, turned: bool = True) -> FlatJets:
        """With the fields that their variables give, and if ``turned`` the momenta too."""
        given, jet_eta = jets, np.zeros(len(jets), np.float32)
        for key, source in self.sources.items():
            particles = _rows(given, key, source)
            variables = {n: torch.tensor(particles.fields[_CARRIED + n]) for n in source.variables}
            fields: dict[str, Tensor] = {}
            if source.momenta:
                jet = np.arange(len(jets)).repeat(particles.counts)
                variables |= self._kinematics(source.momenta, given, particles, jet, variables)
                if source.momenta == producer.CANDIDATES:
                    jet_eta[particles.counts > 0] = np.inf
                    np.minimum.at(jet_eta, jet, producer.jet_eta_bound(variables).numpy())
                eta = torch.from_numpy(jet_eta[jet])
                p4 = producer.momenta(source.momenta, variables, eta, self.puppi)
                fields |= dict(zip(P4, p4.T.contiguous(), strict=True)) if turned else {}
            fields |= {name: evaluate(name, x, variables) for name, x in source.formulas.items()}
            fields |= {_CARRIED + name: values for name, values in variables.items()}
            jets = _with_fields(jets, key, {name: x.numpy() for name, x in fields.items()})
        return jets

    def feeds(self, jets: FlatJets, spare_slots: int = 0) -> dict[str, np.ndarray]:
        """As the JSON says."""
        feeds = {}
        for key, source in self.sources.items():
            particles = _rows(jets, key, source)
            for name, group in source.groups.items():
                fixed: Any = group.get("var_length")
                low, high = group.get("min_length", fixed), group.get("max_length", fixed)
                slots = max(particles.counts.max(), low) + spare_slots * bool(key)
                mask = np.arange(slots) < particles.counts[:, None]
                rows = []
                for variable in group["var_names"]:
                    info = group["var_infos"][variable]
                    values = _scaled(particles.fields[_CARRIED + variable], info)
                    rows.append(np.where(mask, padded(values, mask), np.float32(info["pad"])))
                feeds[name] = np.stack(rows, axis=1)[:, :, : high + spare_slots]
        return feeds

    def _kinematics(
        self, kind: str, jets: FlatJets, particles: Collection, jet: Any, variables: dict
    ) -> dict[str, Tensor]:
        axis = Particles.of(torch.from_numpy(summed_axis(jets)[jet]))
        p4 = np.stack([particles.fields[name] for name in P4], axis=1).astype(np.float64)
        weight = variables[producer.PUPPI] if self.puppi and kind == producer.CANDIDATES else 1.0
        p = Particles.of(torch.from_numpy(p4), axis.__getitem__)
        return producer.kinematic_variables(kind, p, weight)


def _scaled(values: np.ndarray, info: dict[str, float]) -> np.ndarray:
    values = np.where(np.isfinite(values), values, info["replace_inf_value"])
    scaled = (values - info["median"]) * info["norm_factor"]
    return scaled.clip(info["lower_bound"], info["upper_bound"])


def _rows(jets: FlatJets, key: str | None, source: Source) -> Collection:
    """The jets' own fields are a collection of one row each."""
    if key is not None:
        return jets.collections[key]
    names = [name for name in jets.per_jet if name in source.formulas or name.startswith(_CARRIED)]
    columns = {name: jets.jet_column(name).astype(np.float32) for name in names}
    return Collection(np.arange(len(jets) + 1), columns)


def _with_fields(jets: FlatJets, key: str | None, fields: dict[str, np.ndarray]) -> FlatJets:
    if key is None:
        return replace(jets, per_jet=jets.per_jet | {n: ak.to_layout(x) for n, x in fields.items()})
    particles = jets.collections[key]
    return jets.with_collection(key, replace(particles, fields=particles.fields | fields))
