"""Numba kernels for ParticleNeXt's edges. A vector holds all channels of an edge, or all heads."""

from typing import Any

import numpy as np

from skjet.nn.ops.cpu.compiling import inlined, kernel, share
from skjet.nn.ops.cpu.simd import at_least, exp, fold, full, load, maximum, store, tile, total


@inlined
def _add(array: Any, index: int, v: Any, length: Any) -> None:
    store(array, index, load(array, index, length) + v)


@inlined
def _where_positive(v: Any, test: Any) -> Any:
    return v - v * at_least(0, test)


@inlined
def _entering(centre: Any, other: Any, row: int, edges: Any, e: int, weight: Any, c: Any) -> Any:
    """What enters the norm on edge ``e``. ``weight`` is ``(features, channels)``."""
    z = centre + load(other, row, c)
    for feature in range(edges.shape[1]):
        z += edges[e, feature] * load(weight, feature, c)
    return z


@kernel
def edge_moments(thread: int, threads: int, arguments: Any) -> None:
    """Each particle's sum, and sum of squares, of what enters the norm."""
    own, other, rows, edges, weight, c, sums = arguments
    n, k = rows.shape
    begin, end = share(n, thread, threads)
    for i in range(begin, end):
        centre, first, second = load(own, i, c), full(0, c), full(0, c)
        for j in range(k):
            z = _entering(centre, other, rows[i, j], edges, i * k + j, weight, c)
            first, second = first + z, second + z * z
        store(sums, 2 * i, first)
        store(sums, 2 * i + 1, second)


@kernel
def edge_layer(thread: int, threads: int, arguments: Any) -> None:
    own, other, rows, edges, weight, c, affine, output = arguments
    (n, k), scale, shift = rows.shape, load(affine, 0, c), load(affine, 1, c)
    begin, end = share(n, thread, threads)
    for i in range(begin, end):
        centre = load(own, i, c)
        for j in range(k):
            z = _entering(centre, other, rows[i, j], edges, i * k + j, weight, c)
            store(output, i * k + j, maximum(z * scale + shift, 0))


@kernel
def edge_norm_backward(thread: int, threads: int, arguments: Any) -> None:
    """Each particle's share in the gradients of the scale and the shift."""
    own, other, rows, edges, weight, c, affine, grad, sums = arguments
    (n, k), scale, shift = rows.shape, load(affine, 0, c), load(affine, 1, c)
    begin, end = share(n, thread, threads)
    for i in range(begin, end):
        centre, for_scale, for_shift = load(own, i, c), full(0, c), full(0, c)
        for j in range(k):
            z = _entering(centre, other, rows[i, j], edges, i * k + j, weight, c)
            g = _where_positive(load(grad, i * k + j, c), z * scale + shift)
            for_scale, for_shift = for_scale + g * z, for_shift + g
        store(sums, 2 * i, for_scale)
        store(sums, 2 * i + 1, for_shift)


@kernel
def edge_layer_backward(thread: int, threads: int, arguments: Any) -> None:
    """By way of the statistics, what enters the norm has the further gradient slope·z + offset."""
    own, other, rows, edges, weight, c, affine, grad = arguments[:8]
    for_own, for_other, for_edges, for_weight = arguments[8:]
    (n, k), n_features = rows.shape, edges.shape[1]
    scale, shift = load(affine, 0, c), load(affine, 1, c)
    slope, offset = load(affine, 2, c), load(affine, 3, c)
    begin, end = share(n, thread, threads)
    for i in range(begin, end):
        centre, for_centre = load(own, i, c), full(0, c)
        for j in range(k):
            e = i * k + j
            z = _entering(centre, other, rows[i, j], edges, e, weight, c)
            g = _where_positive(load(grad, e, c), z * scale + shift) * scale + slope * z + offset
            for_centre += g
            _add(for_other, thread * n + rows[i, j], g, c)
            for feature in range(n_features):
                for_edges[e, feature] = total(g * load(weight, feature, c))
                _add(for_weight, thread * n_features + feature, edges[e, feature] * g, c)
        store(for_own, i, for_centre)


@kernel
def moments(thread: int, threads: int, arguments: Any) -> None:
    """Each particle's sum of the messages that are present, and two moments at each scale."""
    messages, present, sizes, c, sums, firsts, seconds = arguments
    n, k = present.shape
    begin, end = share(n, thread, threads)
    for i in range(begin, end):
        kept, first, second = full(0, c), full(0, c), full(0, c)
        for j in range(k):
            z = load(messages, i * k + j, c)
            first, second = first + z, second + z * z
            if present[i, j]:
                kept += z
            for s in range(len(sizes)):
                if sizes[s] == j + 1:
                    store(firsts, i * len(sizes) + s, first)
                    store(seconds, i * len(sizes) + s, second)
        store(sums, i, kept)


@kernel
def moments_backward(thread: int, threads: int, arguments: Any) -> None:
    """Adds to ``grad``."""
    messages, present, sizes, c, for_sums, for_firsts, for_seconds, grad = arguments
    n, k = present.shape
    begin, end = share(n, thread, threads)
    for i in range(begin, end):
        kept, first, second = load(for_sums, i, c), full(0, c), full(0, c)
        for j in range(k - 1, -1, -1):
            for s in range(len(sizes)):
                if sizes[s] == j + 1:
                    first += load(for_firsts, i * len(sizes) + s, c)
                    second += 2 * load(for_seconds, i * len(sizes) + s, c)
            g = first + second * load(messages, i * k + j, c)
            _add(grad, i * k + j, g + kept if present[i, j] else g, c)


@kernel
def pool(thread: int, threads: int, arguments: Any) -> None:
    """``attention`` is ``(particles, sum of sizes, heads)``. It is unset at absent edges."""
    messages, present, sizes, c, h, gates, affine, weights, attention, output = arguments
    (n, k), heads = present.shape, weights.shape[1]
    begin, end = share(n, thread, threads)
    for i in range(begin, end):
        gate, start = load(gates, i, c), 0
        for s in range(len(sizes)):
            scale, shift = gate * load(affine, 2 * s, c), load(affine, 2 * s + 1, c)
            for j in range(sizes[s]):
                hidden = maximum(load(messages, i * k + j, c) * scale + shift, 0)
                for head in range(heads):
                    attention[i, start + j, head] = total(
                        hidden * load(weights, s * heads + head, c)
                    )
            first = i * attention.shape[1] + start
            peak, weight_sum, mean = load(attention, first, h), full(0, h), full(0, c)
            for j in range(sizes[s]):
                if present[i, j]:
                    peak = maximum(load(attention, first + j, h), peak)
            for j in range(sizes[s]):
                if present[i, j]:
                    weight = exp(load(attention, first + j, h) - peak)
                    weight_sum += weight
                    store(attention, first + j, weight)
            for j in range(sizes[s]):
                if present[i, j]:
                    weight = load(attention, first + j, h) / weight_sum
                    store(attention, first + j, weight)
                    mean += tile(weight, c) * load(messages, i * k + j, c)
            store(output, i * len(sizes) + s, mean * gate)
            start += sizes[s]


@kernel
def pool_backward(thread: int, threads: int, arguments: Any) -> None:
    messages, present, sizes, c, h, gates, affine, weights, attention, output = arguments[:10]
    grad, for_messages, for_gates, for_affine, for_weights = arguments[10:]
    (n, k), heads, n_scales = present.shape, weights.shape[1], len(sizes)
    for_logits = np.empty((k, heads), np.float32)
    begin, end = share(n, thread, threads)
    for i in range(begin, end):
        gate, for_gate, first = load(gates, i, c), full(0, c), i * attention.shape[1]
        for j in range(k):
            store(for_messages, i * k + j, full(0, c))
        for s in range(n_scales):
            g, own = load(grad, i * n_scales + s, c), thread * n_scales + s
            expected = fold(g * load(output, i * n_scales + s, c), h)
            for j in range(sizes[s]):
                if present[i, j]:
                    for_weight = fold(g * gate * load(messages, i * k + j, c), h)
                    store(for_logits, j, load(attention, first + j, h) * (for_weight - expected))
            scale, shift = load(affine, 2 * s, c), load(affine, 2 * s + 1, c)
            for_scale, for_shift = full(0, c), full(0, c)
            for j in range(sizes[s]):
                if not present[i, j]:
                    continue
                z = load(messages, i * k + j, c)
                hidden, for_hidden = maximum(z * (gate * scale) + shift, 0), full(0, c)
                for head in range(heads):
                    for_hidden += for_logits[j, head] * load(weights, s * heads + head, c)
                    _add(for_weights, own * heads + head, for_logits[j, head] * hidden, c)
                for_hidden = _where_positive(for_hidden, hidden)
                for_scale, for_shift = for_scale + for_hidden * z, for_shift + for_hidden
                for_gated = for_hidden * scale + tile(load(attention, first + j, h), c) * g
                for_gate += for_gated * z
                _add(for_messages, i * k + j, for_gated * gate, c)
            _add(for_affine, 2 * own, for_scale * gate, c)
            _add(for_affine, 2 * own + 1, for_shift, c)
            first += sizes[s]
        store(for_gates, i, for_gate)
