"""What an experiment would write to use an export: ONNX Runtime, and nothing of skjet."""

import awkward as ak
import numpy as np
import onnxruntime


def run(path, feeds):
    return onnxruntime.InferenceSession(path).run(None, feeds)[0]


def pad(column, length, dtype, fill=0):
    values = ak.to_numpy(ak.pad_none(column, length, clip=True))
    return np.ma.filled(values, fill).astype(dtype)


def feeds_of(particles, length, fields=()):
    p4 = [pad(particles[name], length, "f4", np.nan) for name in ("px", "py", "pz", "E")]
    feeds = {
        "p4": np.stack(p4, axis=2),
        "mask": np.arange(length) < ak.num(particles).to_numpy()[:, None],
    }
    return feeds | {n: pad(particles[n], length, "i8" if n == "pdgId" else "f4") for n in fields}


def cmssw_feeds(description, variables):
    """One jet's inputs, from its raw variables by name, knowing only the JSON."""
    feeds = {}
    for name in description["input_names"]:
        group, rows = description[name], []
        group = dict.fromkeys(("min_length", "max_length"), group.get("var_length")) | group
        for variable in group["var_names"]:
            info, values = group["var_infos"][variable], np.atleast_1d(variables[variable])
            values = np.where(np.isfinite(values), values, info["replace_inf_value"])
            values = np.clip(
                (values - info["median"]) * info["norm_factor"],
                info["lower_bound"],
                info["upper_bound"],
            )
            values = values[: group["max_length"]]
            rows.append(
                np.pad(
                    values,
                    (0, max(group["min_length"] - len(values), 0)),
                    constant_values=info["pad"],
                )
            )
        feeds[name] = np.array([rows], np.float32)
    return feeds
