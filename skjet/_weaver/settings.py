"""Settings of weaver-core that a checkpoint does not always tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Settings:
    """What the user states. None leaves a setting to the checkpoint."""

    k: int | Sequence[int] | None = None
    interleaved_heads: bool | None = None
    head_activation: str | None = None
    use_pre_activation_pair: bool | None = None
    num_heads: int | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if not isinstance(choices, range) and (value := getattr(self, name)) not in (
                None,
                *choices,
            ):
                raise ValueError(f"{name} must be one of {(*choices, None)}; got {value!r}.")


#: The values to try, where known outputs are to settle a setting.
CHOICES: dict[str, Sequence[Any]] = {
    "k": range(1, 33),
    "interleaved_heads": (False, True),
    "head_activation": ("relu", "gelu"),
    "use_pre_activation_pair": (False, True),
    "num_heads": range(1, 65),
}


class UntoldSettingError(ValueError):
    """Neither the checkpoint nor the user tells a setting. ``usual`` is the paper's, if any."""

    def __init__(self, message: str, name: str = "", usual: Any = None) -> None:
        super().__init__(message)
        self.name, self.usual, self.choices = name, usual, CHOICES.get(name, ())


def untold(name: str, what: str, advice: str = "", usual: Any = None) -> UntoldSettingError:
    return UntoldSettingError(
        f"The checkpoint does not record {what}. Pass {name}{advice}, or check=(X, outputs) "
        "to find it from weaver-core's outputs.",
        name,
        usual,
    )
