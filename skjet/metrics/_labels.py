"""Which jets are signal and which are background."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def resolve_classes(labels: np.ndarray, signal: Any, background: Any) -> tuple[list, list]:
    """The signal and background labels among ``labels``, which are distinct."""
    known = labels.tolist()
    if signal is None:
        if not set(known) <= {0, 1}:
            raise ValueError(
                f"The labels are {known}, so it is unclear which is signal. Pass its label as "
                "signal=."
            )
        signal = 1
    signals = as_list(signal)
    others = [label for label in known if label not in signals]
    backgrounds = others if background is None else as_list(background)
    for role, chosen in (("signal", signals), ("background", backgrounds)):
        if not chosen or any(label not in known for label in chosen):
            raise ValueError(
                f"Signal and background jets are both needed, but the {role} {chosen} is not "
                f"among the labels {known}. Check its name, and stratify small folds."
            )
    if both := [label for label in signals if label in backgrounds]:
        raise ValueError(f"{both} cannot be both signal and background.")
    return signals, backgrounds


def members(y: np.ndarray, signal: Any, background: Any) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the signal and the background jets."""
    is_binary = y.dtype.kind in "biu" and len(y) and (y.min(), y.max()) == (0, 1)
    labels = np.array([0, 1], y.dtype) if is_binary else np.unique(y)  # which is the slow part
    signals, backgrounds = (
        np.logical_or.reduce([y == label for label in chosen])
        for chosen in resolve_classes(labels, signal, background)
    )
    return signals, backgrounds


def as_list(labels: Any) -> list:
    return (
        list(labels) if isinstance(labels, list | tuple | set | np.ndarray | Mapping) else [labels]
    )
