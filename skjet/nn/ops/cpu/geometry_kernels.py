"""Kernels on the four-vectors at both ends of all edges. Results for particles start at zero."""

import math
from typing import Any

from skjet.nn.ops.cpu.compiling import inlined, kernel


@inlined
def edges_between(first_edge: int, n: int, i: int, j: int) -> tuple[int, int]:
    """The rows of (i, j) and (j, i) in ``Packing.edges``, for places j < i in a jet of n."""
    return first_edge + i * (n - 1) + j, first_edge + j * (n - 1) + i - 1


@inlined
def _vector(x: Any, row: int) -> Any:
    return x[row, 0], x[row, 1], x[row, 2], x[row, 3]


@inlined
def _products(a: Any, b: Any, sign: float) -> tuple[float, float]:
    """(a − b)² and a·b, where ``sign`` is the metric of space."""
    square = (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2
    product = a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
    return (a[3] - b[3]) ** 2 + sign * square, a[3] * b[3] + sign * product


@kernel
def invariants(thread: int, threads: int, arguments: Any) -> None:
    jets, x, sign, result = arguments
    for jet in range(len(jets)):
        owner, start, n, first_edge = _vector(jets, jet)
        for i in range(n if owner == thread else 0):
            a = _vector(x, start + i)
            for j in range(i):
                there, back = edges_between(first_edge, n, i, j)
                products = _products(a, _vector(x, start + j), sign)
                for k in range(2):
                    value = math.copysign(math.log(1 + abs(products[k])), products[k])
                    result[there, k] = result[back, k] = value


@kernel
def invariants_backward(thread: int, threads: int, arguments: Any) -> None:
    jets, x, sign, grad, result = arguments
    for jet in range(len(jets)):
        owner, start, n, first_edge = _vector(jets, jet)
        for i in range(n if owner == thread else 0):
            a = _vector(x, start + i)
            for j in range(i):
                (there, back), b = edges_between(first_edge, n, i, j), _vector(x, start + j)
                square, product = _products(a, b, sign)
                of_square = 2 * (grad[there, 0] + grad[back, 0]) / (1 + abs(square))
                of_product = (grad[there, 1] + grad[back, 1]) / (1 + abs(product))
                for k in range(4):
                    metric, apart = sign if k < 3 else 1.0, of_square * (a[k] - b[k])
                    result[start + i, k] += metric * (of_product * b[k] + apart)
                    result[start + j, k] += metric * (of_product * a[k] - apart)


@kernel
def differences(thread: int, threads: int, arguments: Any) -> None:
    jets, x, weights, result = arguments
    for jet in range(len(jets)):
        owner, start, n, first_edge = _vector(jets, jet)
        for i in range(n if owner == thread else 0):
            a = _vector(x, start + i)
            for j in range(i):
                (there, back), b = edges_between(first_edge, n, i, j), _vector(x, start + j)
                for k in range(4):
                    result[start + i, k] += weights[there, 0] * (a[k] - b[k])
                    result[start + j, k] -= weights[back, 0] * (a[k] - b[k])


@kernel
def differences_backward(thread: int, threads: int, arguments: Any) -> None:
    jets, x, weights, grad, grad_x, grad_weights = arguments
    for jet in range(len(jets)):
        owner, start, n, first_edge = _vector(jets, jet)
        for i in range(n if owner == thread else 0):
            a, of_a = _vector(x, start + i), _vector(grad, start + i)
            for j in range(i):
                there, back = edges_between(first_edge, n, i, j)
                b, of_b = _vector(x, start + j), _vector(grad, start + j)
                of_there = of_back = 0.0
                for k in range(4):
                    of_there += of_a[k] * (a[k] - b[k])
                    of_back -= of_b[k] * (a[k] - b[k])
                    net = weights[there, 0] * of_a[k] - weights[back, 0] * of_b[k]
                    grad_x[start + i, k] += net
                    grad_x[start + j, k] -= net
                grad_weights[there, 0], grad_weights[back, 0] = of_there, of_back
