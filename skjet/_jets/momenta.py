"""Momenta in any coordinates to px, py, pz, E."""

from collections.abc import Mapping

import numpy as np


def to_cartesian(given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Convert canonical momentum fields, in float64. Without energy or mass, the mass is zero."""
    v = {name: np.asarray(values, np.float64) for name, values in given.items()}
    if "px" in v and "py" in v:
        px, py, pt = v["px"], v["py"], np.sqrt(v["px"] ** 2 + v["py"] ** 2)
    else:
        pt = v["pt"]
        px, py = pt * np.cos(v["phi"]), pt * np.sin(v["phi"])
    # ROOT and vector write a spacelike vector with a negative mass.
    mass2 = v["mass"] * np.abs(v["mass"]) if "mass" in v else 0.0
    if "pz" in v:
        pz = v["pz"]
    elif "eta" in v:
        pz = pt * np.sinh(v["eta"])
    elif "theta" in v:
        pz = pt / np.tan(v["theta"])
    elif "E" in v:
        pz = v["E"] * np.tanh(v["rapidity"])
    else:
        pz = np.sqrt(np.maximum(pt**2 + mass2, 0)) * np.sinh(v["rapidity"])
    energy = v["E"] if "E" in v else np.sqrt(np.maximum(pt**2 + pz**2 + mass2, 0))
    return {"px": px, "py": py, "pz": pz, "E": energy}
