"""Matrix products by skjet's own kernel, outside autograd."""

import torch
from torch import Tensor

from skjet.nn.ops.cpu import launch

_MIN_SHARE = 64  # rows, or terms of each sum, that pay for a thread's own copy of an operand


def multiply(
    a: Tensor, b: Tensor, bias: Tensor | None = None, *, relu: bool = False, half: bool = False
) -> Tensor:
    """``a @ b + bias`` in float32. Either may be a transpose, or a slice of rows or of columns.

    With ``half`` the operands are rounded to bfloat16, if the processor has products of those.
    """
    if half:
        from skjet.nn.ops.cpu.native import HAS_BFLOAT16

        half = HAS_BFLOAT16
    (rows, depth), columns = a.shape, b.shape[1]
    if b.shape[0] != depth or (bias is not None and bias.shape != (columns,)):
        raise RuntimeError(f"Shapes {tuple(a.shape)} and {tuple(b.shape)} cannot be multiplied.")
    if not (rows and columns and depth):
        result = a.new_zeros(rows, columns) + (0 if bias is None else bias)
        return result.relu_() if relu else result
    a, b = (x if 1 in x.stride() else x.contiguous() for x in (a, b))
    by_depth = depth > 4 * rows and bias is None and not relu
    threads = launch.threads_for(rows * columns * depth // 32)
    threads = max(1, min(threads, (depth if by_depth else rows) // _MIN_SHARE))
    by_depth = by_depth and threads > 1
    result = a.new_empty((threads, rows, columns) if by_depth else (rows, columns))
    operands = launch.address(a), *a.stride(), launch.address(b), *b.stride()
    options = launch.scratch(threads), int(half), int(relu), by_depth
    arguments = *operands, result, bias, rows, columns, depth, *options
    launch.call("product_kernels.product", *arguments, threads=threads)
    return result.sum(0) if by_depth else result


def orthogonalize(x: Tensor, coefficients: tuple[float, float, float], steps: int) -> Tensor:
    """Newton–Schulz steps on each of ``(matrices, rows, columns)``, after scaling it to norm 1."""
    x = x.clone(memory_format=torch.contiguous_format)
    threads = min(launch.threads_for(x.numel() * min(x.shape[1:]) // 4), len(x))
    work = x.new_empty(threads, x[0].numel() + 4 * min(x.shape[1:]) ** 2)
    arguments = x, *x.shape, *coefficients, steps, work, work.shape[1], launch.scratch(threads)
    launch.call("muon_kernels.orthogonalize", *arguments, threads=threads)
    return x
