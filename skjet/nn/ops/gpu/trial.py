"""Comparing a kernel with its reference before it is used.

Triton compiles for each device, dtype and width, so each of these has a trial of its own.
"""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from skjet._utils.torch_private import constant_when_traced
from skjet.nn.packing import Packing

COUNTS = (0, 1, 37, 2, 0, 17, 70)
_TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}

VERDICTS: dict[tuple, bool] = {}


class Trial:
    """Random arguments that leave torch's random state alone, and the comparison."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.generator = torch.Generator().manual_seed(0)
        counts = torch.tensor(COUNTS)
        self.packing = Packing.from_counts(counts, device)
        self.host_packing = Packing.from_counts(counts)

    def random(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.randn(shape, generator=self.generator).to(dtype or self.dtype)

    def dropout(self, wanted: bool) -> tuple[Tensor | None, float]:
        """A seed and a probability."""
        return (torch.tensor([3_000_000_019], device=self.device), 0.25) if wanted else (None, 0.0)

    def require_share(self, kept: Tensor, n: int, p: float) -> None:
        if abs((share := float(kept.sum()) / n) - (1 - p)) > 3 / n**0.5:  # six deviations
            raise ArithmeticError(f"its dropout of {p} kept {share:.2f} of the values")

    def compare(
        self,
        kernel: Callable[..., Tensor],
        reference: Callable[..., Tensor],
        *inputs: Tensor,
        gradient_tolerance: float = 0.0,
    ) -> None:
        """Outputs and gradients. The reference runs on the CPU in float64."""
        there = [x.to(self.device, copy=True).requires_grad_() for x in inputs]
        here = [x.to(torch.float64, copy=True).requires_grad_() for x in inputs]
        found, expected = kernel(*there), reference(*here)
        self.require_close([found], [expected])
        weights = self.random(*expected.shape, dtype=found.dtype)
        self.require_close(
            torch.autograd.grad(found, there, weights.to(self.device)),
            torch.autograd.grad(expected, here, weights.double()),
            gradient_tolerance,
        )

    def require_close(
        self, found: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float = 0.0
    ) -> None:
        tolerance = max(tolerance, _TOLERANCE[self.dtype])
        # A gradient that cancels, as of a bias before a batch norm, has the others' rounding.
        floor = torch.stack([b.detach().norm() for b in expected]).median() / 2 + 1e-3
        for a, b in zip(found, expected, strict=True):
            error = (a.detach().cpu().double() - b.detach()).norm() / (b.detach().norm() + floor)
            if not error <= tolerance:
                raise ArithmeticError(f"it differs from its reference by {float(error):.2g}")


@constant_when_traced
def passes(
    check: Callable[..., None], device: torch.device, dtype: torch.dtype, *options: Any
) -> bool:
    """Whether ``check(trial, *options)`` raises nothing. It runs once, and warns if it fails.

    Under ``torch.compile`` it runs while tracing, so sizes among the options must be plain
    integers: pass them through ``operator.index``.
    """
    key = check, device, dtype, options
    if key in VERDICTS:
        return VERDICTS[key]
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return False  # nothing can be read back now; a warm-up step would have held the trial
    failure = _failure(check, device, dtype, options)
    VERDICTS[key] = failure is None
    if failure is not None:
        warnings.warn(failure, RuntimeWarning, stacklevel=1)
    return failure is None


def _failure(
    check: Callable[..., None], device: torch.device, dtype: torch.dtype, options: tuple
) -> str | None:
    if find_spec("triton") is None:
        return (
            "Triton is not installed, so skjet uses slower operations on the GPU. Install the "
            "version of triton that your torch asks for."
        )
    # A new thread is free of the caller's autocast, gradient mode and tracer.
    with ThreadPoolExecutor(1) as thread:
        error = thread.submit(lambda: check(Trial(device, dtype), *options)).exception()
    if isinstance(error, torch.OutOfMemoryError):
        raise error  # no fault of the kernel's
    if error is None:
        return None
    name = check.__name__.removeprefix("_check_").replace("_", " ")
    return (
        f"skjet's kernel for {name} failed its check on {device} in {dtype}, so plain torch "
        f"takes its place, which is right but slower. {type(error).__name__}: {error}"
    )
