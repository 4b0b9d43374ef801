"""Running the Triton kernels in tests, in the interpreter where there is no GPU."""

import warnings
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from skjet.nn.ops.gpu import launch
from skjet.nn.ops.registry import IMPLEMENTATIONS


@contextmanager
def using_kernels(device):
    """Choose operations as a GPU does. Gives a list of the launches; a failed trial is an error."""
    launched, kernel = [], launch.kernel

    def recorded(name):
        launched.append(name)
        return kernel(name)

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("error", "skjet's kernel")
        patch.setattr(launch, "kernel", recorded)
        if device == "cpu":
            patch.setattr(launch, "DEVICE_TYPES", ("cpu",))
            patch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
            neighbors = IMPLEMENTATIONS["nearest_neighbors"]
            on_cpu = neighbors["cpu"]  # trials still need it, in float64
            patch.setitem(
                neighbors, "cpu", lambda x, *a: on_cpu(x, *a) if x.dtype == torch.float64 else None
            )
            _adapt_interpreter(patch)
        yield launched


def _adapt_interpreter(patch):
    """Make it ten times as fast, and give it a GPU's bfloat16, which it only stores."""
    import triton.language as tl
    from triton.runtime import interpreter

    builder, handle = interpreter.interpreter_builder, interpreter.TensorHandle
    patch_language, cast, dot = interpreter._patch_lang, builder.cast_impl, builder.create_dot
    whole_language = SimpleNamespace(__globals__={"tl": tl, "core": tl.core})

    def widened(x):
        if x.dtype.scalar != tl.bfloat16:
            return x
        return handle((x.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def rounding_cast(x, dtype):
        if dtype.scalar != tl.bfloat16:
            return cast(widened(x), dtype)
        rounded = torch.tensor(widened(x).data).bfloat16().view(torch.uint16)
        return handle(rounded.numpy(), tl.bfloat16)

    # It would patch the language again at each call within a kernel.
    patch.setattr(interpreter, "_patch_lang", lambda _: patch_language(whole_language))
    patch.setattr(
        interpreter.InterpretedFunction, "__call__", lambda f, *a, **k: f.rewrite()(*a, **k)
    )
    patch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
    patch.setattr(builder, "cast_impl", rounding_cast)
    patch.setattr(builder, "create_dot", lambda a, b, *rest: dot(widened(a), widened(b), *rest))
