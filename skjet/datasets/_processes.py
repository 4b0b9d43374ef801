"""What Pythia generates for each class of each task."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Process:
    settings: tuple[str, ...]
    radius: float
    pt_range: tuple[float, float]  # GeV, of the jets
    hard_pt_range: tuple[float, float]  # GeV, of the hard process; wider, so that no edge shows
    jets_per_event: int = 2
    resonance: int | None = None  # PDG id of a particle whose decay must lie within the jet
    flavour: int | None = None  # 5 or 4 for the heaviest hadron near the axis, or 0 for neither
    detector: bool = False


MASS_SPREAD = 0.25

_HADRONIC_W = ("24:onMode = off", "24:onIfAny = 1 2 3 4 5")
_HADRONIC_TOPS = ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on", *_HADRONIC_W)
_INVISIBLE_Z = ("WeakZ0:gmZmode = 2", "23:onMode = off", "23:onIfAny = 12 14 16")
_HADRONIC_Z = ("WeakZ0:gmZmode = 2", "23:onMode = off", "23:onIfAny = 1 2 3 4 5")
_HIGGS_TO_B = ("25:onMode = off", "25:onIfAny = 5", "Higgs:clipWings = off")


def _harder(power: float) -> tuple[str, ...]:
    """Offsets the falling spectrum, so that the bins of pT fill at about the same rate."""
    return "PhaseSpace:bias2Selection = on", f"PhaseSpace:bias2SelectionPow = {power}"


def _top(*settings: str, resonance: int | None = None) -> Process:
    return Process(settings, 0.8, (550, 650), (520, 700), resonance=resonance)


def _recoiling(setting: str) -> Process:
    return Process((setting, *_INVISIBLE_Z), 0.4, (500, 550), (470, 600), jets_per_event=1)


def _flavoured(flavour: int, *settings: str) -> Process:
    settings = (*settings, *_harder(3))
    return Process(settings, 0.4, (30, 250), (20, 500), flavour=flavour, detector=True)


def _boosted(*settings: str, power: float = 5.5) -> Process:
    return Process((*settings, *_harder(power)), 0.8, (500, 1000), (400, 1400), detector=True)


def _resonant(pdg_id: int, mass: float, *settings: str, power: float = 4.5) -> Process:
    """A width as large as the mass makes the line shape broad within its bounds."""
    shape = (
        f"{pdg_id}:mWidth = {mass}",
        f"{pdg_id}:doForceWidth = on",
        f"{pdg_id}:mMin = {mass * (1 - MASS_SPREAD)}",
        f"{pdg_id}:mMax = {mass * (1 + MASS_SPREAD)}",
    )
    return replace(_boosted(*settings, *shape, power=power), resonance=pdg_id)


#: By task and label.
PROCESSES: dict[str, dict[int | str, Process]] = {
    "top": {0: _top("HardQCD:all = on"), 1: _top(*_HADRONIC_TOPS, resonance=6)},
    "quark_gluon": {
        0: _recoiling("WeakBosonAndParton:qqbar2gmZg = on"),
        1: _recoiling("WeakBosonAndParton:qg2gmZq = on"),
    },
    "flavour": {
        "b": _flavoured(5, "HardQCD:qqbar2bbbar = on"),
        "c": _flavoured(4, "HardQCD:qqbar2ccbar = on"),
        "light": _flavoured(0, "HardQCD:qqbar2qqbarNew = on", "HardQCD:qqbar2gg = on"),
    },
    "boosted": {
        "W": _resonant(24, 80.4, "WeakDoubleBoson:ffbar2WW = on", *_HADRONIC_W),
        "Z": _resonant(23, 91.2, "WeakDoubleBoson:ffbar2gmZgmZ = on", *_HADRONIC_Z),
        "Hbb": _resonant(25, 125, "HiggsSM:ffbar2HZ = on", *_HIGGS_TO_B, *_INVISIBLE_Z),
        "top": _resonant(6, 173, *_HADRONIC_TOPS, power=5.5),
        "QCD": _boosted("HardQCD:all = on"),
    },
}
