"""A toy detector: it smears each particle alone, and has no field, material, cells or pile-up."""

import numpy as np

from skjet.datasets._truth import Origin

#: Momenta in GeV, and the point of production in mm.
GENERATED = np.dtype(
    [(name, "f8") for name in ("pt", "eta", "phi", "x", "y", "z")]
    + [(name, "i4") for name in ("pdgId", "charge", "origin", "vertex")]
)
DETECTED = np.dtype(
    [(name, "f4") for name in ("px", "py", "pz", "E", "d0", "d0err", "dz", "dzerr")]
    + [("pdgId", "i4"), ("charge", "i1"), ("origin", "i1"), ("vertex", "i2")]
)

_TRACKING_EFFICIENCY = 0.95
_MAX_TRACK_RADIUS = 100.0  # mm; a particle made further out crosses too few layers
_MIN_TRACK_PT, _MIN_NEUTRAL_PT = 0.5, 1.0
_HADRON_RESPONSE = 0.8
_TAIL_SHARE, _TAIL_WIDTH = 0.03, 3.0  # of tracks whose impact parameters are worse than stated
_PION_MASS = 0.13957


def detect(generated: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What is seen of one jet's visible particles, by falling pT."""
    n, species = len(generated), np.abs(generated["pdgId"])
    is_track = (
        (generated["charge"] != 0)
        & (np.hypot(generated["x"], generated["y"]) < _MAX_TRACK_RADIUS)
        & (rng.random(n) < _TRACKING_EFFICIENCY)
    )
    is_photon = ~is_track & np.isin(species, (11, 22))
    pt, eta, phi = _smeared_momenta(generated, is_track, is_photon, rng)

    seen = np.zeros(n, DETECTED)
    seen["px"], seen["py"], seen["pz"] = pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)
    seen["E"] = np.hypot(pt * np.cosh(eta), _PION_MASS * is_track)
    seen["charge"] = np.sign(generated["charge"]) * is_track
    seen["pdgId"] = np.select(
        [is_track & np.isin(species, (11, 13)), is_track, is_photon],
        [generated["pdgId"], 211 * np.sign(generated["charge"]), 22],
        default=130,
    )
    # A muon without a track leaves nothing in a calorimeter.
    kept = np.where(is_track, pt > _MIN_TRACK_PT, (pt > _MIN_NEUTRAL_PT) & (species != 13))
    order = np.flatnonzero(kept)[np.argsort(-pt[kept])]
    seen, tracks, is_track = seen[order], generated[order][is_track[order]], is_track[order]

    seen["origin"], seen["vertex"] = Origin.MISSING, -1
    if is_track.any():
        seen["origin"][is_track] = tracks["origin"]
        seen["vertex"][is_track] = np.unique([0, *tracks["vertex"]], return_inverse=True)[1][1:]
        for name, values in _impact_parameters(tracks, summed_momentum(seen), rng).items():
            seen[name][is_track] = values
    return seen


def summed_momentum(particles: np.ndarray) -> dict[str, float]:
    px, py, pz, energy = (particles[name].sum(dtype="f8") for name in ("px", "py", "pz", "E"))
    pt = np.hypot(px, py)
    mass = np.sqrt(max(energy**2 - pt**2 - pz**2, 0))
    return {"pt": pt, "eta": np.arcsinh(pz / pt), "phi": np.arctan2(py, px), "mass": mass}


def _smeared_momenta(
    true: np.ndarray, is_track: np.ndarray, is_photon: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    root_energy = np.sqrt(true["pt"] * np.cosh(true["eta"]))
    kinds = [is_track, is_photon]
    resolution = np.select(
        kinds,
        [np.hypot(0.01, 2e-4 * true["pt"]), np.hypot(0.01, 0.1 / root_energy)],
        default=np.hypot(0.05, 1 / root_energy),
    )
    # A gamma distribution has this mean and relative width, and is never negative.
    factor = rng.gamma(resolution**-2, resolution**2) * np.select(kinds, [1, 1], _HADRON_RESPONSE)
    d_eta, d_phi = rng.normal(size=(2, len(true))) * np.select(kinds, [0, 0.005], 0.02)
    return true["pt"] * factor, true["eta"] + d_eta, true["phi"] + d_phi


def _impact_parameters(
    tracks: np.ndarray, jet: dict[str, float], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Of straight tracks at their closest approach to the beam line, with the lifetime sign."""
    pt, eta, phi, x, y, z = (tracks[name] for name in ("pt", "eta", "phi", "x", "y", "z"))
    d0 = y * np.cos(phi) - x * np.sin(phi)
    dz = z - (x * np.cos(phi) + y * np.sin(phi)) * np.sinh(eta)
    scattering = np.sqrt(np.cosh(eta)) / pt
    d0err = np.hypot(0.012, 0.06 * scattering)
    dzerr = np.hypot(0.03, 0.06 * scattering) * np.cosh(eta)
    width = np.where(rng.random(len(tracks)) < _TAIL_SHARE, _TAIL_WIDTH, 1)
    return {
        "d0": rng.normal(d0, width * d0err) * np.copysign(1, np.sin(jet["phi"] - phi)),
        "d0err": d0err,
        "dz": rng.normal(dz, width * dzerr) * np.copysign(1, jet["eta"] - eta),
        "dzerr": dzerr,
    }
