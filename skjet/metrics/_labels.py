"""Which jets are signal and which are background."""

from typing import Any

import numpy as np


def resolve_classes(labels: np.ndarray, signal: Any, background: Any) -> tuple[list, list]:
    """The signal and background labels among ``labels``, which are distinct."""
    known = labels.tolist()
    if signal is None:
        if not set(known) <= {0, 1}:
            raise ValueError(
                f"The labels are {known}, so it is unclear which is signal. Name it, as in "
                f"signal={known[-1]!r}."
            )
        signal = 1
    signals = _as_list(signal)
    others = [label for label in known if label not in signals]
    backgrounds = others if background is None else _as_list(background)
    for role, chosen in (("signal", signals), ("background", backgrounds)):
        if not chosen or any(label not in known for label in chosen):
            raise ValueError(
                f"Signal and background jets are both needed, but the {role} {chosen} is not "
                f"among the labels {known}. Check its name, and stratify small folds."
            )
    if both := [label for label in signals if label in backgrounds]:
        raise ValueError(f"{both} cannot be both signal and background.")
    return signals, backgrounds


def _as_list(labels: Any) -> list:
    return list(labels) if isinstance(labels, list | tuple | set | np.ndarray) else [labels]
