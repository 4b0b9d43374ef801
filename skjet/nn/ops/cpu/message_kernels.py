"""Kernels for ``all_pairs_messages``. A tile is the edges that one particle receives.

The layers of the table are the edges' matrix, the linear layers, the gate, and the readout's two.
A thread's work is ``tile`` floats for each of: the input's activation, each linear layer's, the
gated message and the readout's hidden layer; their slopes; two gradients; and two columns.
"""

from typing import Any

from skjet.nn.ops.cpu.compiling import inlined, kernel, subroutine
from skjet.nn.ops.cpu.native import LANES, peek, poke, read, splat, write
from skjet.nn.ops.cpu.product_kernels import PANEL, Matrix, padded, times_panel
from skjet.nn.ops.cpu.simd import at_least, copysign, exp, maximum, total


@subroutine
def times(a: Matrix, b: Any, c: Any, start: Any, shape: Any, relu: int) -> None:
    """``times_panel`` for any ``(rows, columns, depth)``, where rows are whole vectors already."""
    rows, columns, depth = shape
    for j in range(0, columns, PANEL):
        before, width = (start[0] + j if start[0] else 0, start[1]), min(PANEL, padded(columns) - j)
        times_panel(a, (b[0] + j, b[1]), (c[0] + j, c[1]), before, rows, width, depth, relu)


@inlined
def _sigmoid(x: Any) -> Any:
    small = exp(copysign(x, -1))
    return maximum(small, at_least(x, 0)) / (1 + small)


@subroutine
def _silu(x: int, slopes: int, rows: int, width: int, step: int) -> None:
    for column in range(0, width, LANES):
        for place in range(column, rows * step, step):
            z = read(x + place)
            share = _sigmoid(z)
            write(x + place, z * share)
            write(slopes + place, share + z * share * (1 - share))


@subroutine
def _dots(a: int, b: Any, offset: float, target: int, rows: int, width: int, step: int) -> None:
    for row in range(rows):
        sums = splat(0)
        for column in range(0, width, LANES):
            sums += read(a + row * step + column) * read(b[0] + row * b[1] + column)
        poke(target + row, total(sums) + offset)


@subroutine
def _undo(grad: int, x: int, slopes: int, sums: int, rows: int, width: int, step: int) -> None:
    """Take a gradient through SiLU, or without slopes through ReLU, and add up its rows."""
    for column in range(0, width, LANES):
        so_far = splat(0)
        for place in range(column, rows * step, step):
            slope = read(slopes + place) if slopes else 1 - at_least(0, read(x + place))
            g = read(grad + place) * slope
            write(grad + place, g)
            so_far += g
        write(sums + column, read(sums + column) + so_far)


@subroutine
def _fill(shared: Any, widths: Any, work: int, start: int, i: int, rows: int, edge: int) -> None:
    """All the activations of the edges that particle ``start + i`` receives."""
    own, other, edges, weights, step, tile, _, n_features, depth, silu, gated = shared
    size, slopes, relu = (step + 1) * step, (depth + 3) * tile, 1 - silu
    for column in range(0, widths[0], LANES):
        first = read(own + (start + i) * step + column)
        for row in range(rows):
            second = read(other + (start + row + (row >= i)) * step + column)
            write(work + row * step + column, first + second)
    for layer in range(depth + 1):
        x, block = work + layer * tile, weights + layer * size
        if layer:
            a, before, n = (x - tile, step, 1), (block, 0), widths[layer - 1]
        else:
            a, before, n = (edges + edge * n_features, n_features, 1), (x, step), n_features
        times(a, (block + step, step), (x, step), before, (rows, widths[layer], n), relu)
        if silu:
            _silu(x, x + slopes, rows, widths[layer], step)
    x, gate, width = work + depth * tile, weights + (depth + 1) * size, widths[depth]
    gates = work + 2 * slopes + 2 * tile
    if gated:
        _dots(x, (gate + step, 0), peek(gate), gates, rows, width, step)
    for row in range(0, rows, LANES):
        write(gates + row, _sigmoid(read(gates + row, rows - row)) if gated else splat(1))
    for column in range(0, width, LANES):
        for row in range(rows):
            place = x + row * step + column
            write(place + tile, read(place) * peek(gates + row))
    if widths[depth + 1]:
        hidden, block, shape = x + 2 * tile, gate + size, (rows, widths[depth + 1], width)
        times((x + tile, step, 1), (block + step, step), (hidden, step), (block, 0), shape, relu)
        if silu:
            _silu(hidden, hidden + slopes, rows, widths[depth + 1], step)


@kernel
def forward(thread: int, threads: int, arguments: Any) -> None:
    """``received`` starts at zero."""
    shared = arguments[:11]
    weights, step, tile, work_size, _, depth = shared[3:9]
    jets, widths, work, received, readout = arguments[11:]
    work += thread * work_size
    hidden_width = widths[depth + 1]
    message, last = work + (depth + 1) * tile, weights + (depth + 3) * (step + 1) * step
    for jet in range(len(jets)):
        start, rows = jets[jet, 1], jets[jet, 2] - 1
        if jets[jet, 0] != thread or rows < 1:
            continue
        for i in range(rows + 1):
            edge = jets[jet, 3] + i * rows
            _fill(shared, widths, work, start, i, rows, edge)
            for column in range(0, widths[depth], LANES):
                sums = splat(0)
                for row in range(rows):
                    sums += read(message + row * step + column)
                write(received + (start + i) * step + column, sums)
            if hidden_width:
                hidden, weight = message + tile, (last + step, 0)
                _dots(hidden, weight, peek(last), readout + edge, rows, hidden_width, step)


@kernel
def backward(thread: int, threads: int, arguments: Any) -> None:
    """The gradients of the particles, and each thread's of the table, start at zero."""
    shared = arguments[:11]
    edges, weights, step, tile, work_size, n_features, depth, silu, gated = shared[2:]
    jets, widths, work, transposed, grad_received, grad_readout = arguments[11:17]
    grad_own, grad_other, grad_edges, grad_weights = arguments[17:]
    size, slopes = (step + 1) * step, (depth + 3) * tile
    work += thread * work_size
    grad_weights += thread * (depth + 4) * size
    gates = work + 2 * slopes + 2 * tile
    dots, width, hidden_width = gates + tile, widths[depth], widths[depth + 1]
    for jet in range(len(jets)):
        start, rows = jets[jet, 1], jets[jet, 2] - 1
        if jets[jet, 0] != thread or rows < 1:
            continue
        for i in range(rows + 1):
            edge, particle = jets[jet, 3] + i * rows, (start + i) * step
            _fill(shared, widths, work, start, i, rows, edge)
            grad, spare, x = gates - 2 * tile, gates - tile, work + depth * tile

            hidden, first, last = x + 2 * tile, (depth + 2) * size, (depth + 3) * size
            if hidden_width:
                g, shape = grad_readout + edge, (rows, hidden_width, step)
                _through_dots(g, hidden, weights + last, grad_weights + last, spare, 0, shape)
                sums = grad_weights + first
                _undo(spare, hidden, silu * (hidden + slopes), sums, rows, hidden_width, step)
                into, shape = (sums + step, step), (width, hidden_width, rows)
                times((x + tile, 1, step), (spare, step), into, into, shape, 0)
            matrix, shape = (transposed + first + step, step), (rows, width, hidden_width)
            times((spare, step, 1), matrix, (grad, step), (grad_received + particle, 0), shape, 0)

            if gated:
                _dots(grad, (x + tile, step), 0.0, dots, rows, width, step)
                for row in range(rows):
                    poke(dots + row, peek(dots + row) * (1 - peek(gates + row)))
                for column in range(0, width, LANES):
                    for row in range(rows):
                        place = grad + row * step + column
                        write(place, read(place) * peek(gates + row))
                gate, shape = (depth + 1) * size, (rows, width, step)
                _through_dots(dots, x, weights + gate, grad_weights + gate, grad, grad, shape)

            for layer in range(depth, 0, -1):
                before, after, sums = widths[layer - 1], widths[layer], grad_weights + layer * size
                _undo(grad, x, silu * (x + slopes), sums, rows, after, step)
                x -= tile
                into, matrix = (sums + step, step), (transposed + layer * size + step, step)
                times((x, 1, step), (grad, step), into, into, (before, after, rows), 0)
                times((grad, step, 1), matrix, (spare, step), (0, 0), (rows, before, after), 0)
                grad, spare = spare, grad

            _undo(grad, x, silu * (x + slopes), grad_own + particle, rows, widths[0], step)
            for column in range(0, widths[0], LANES):
                for row in range(rows):
                    place = grad_other + (start + row + (row >= i)) * step + column
                    write(place, read(place) + read(grad + row * step + column))
            features, into = (edges + edge * n_features, 1, n_features), (grad_weights + step, step)
            times(features, (grad, step), into, into, (n_features, widths[0], rows), 0)
            for k in range(n_features if grad_edges else 0):
                _dots(grad, (weights + (k + 1) * step, 0), 0.0, dots, rows, widths[0], step)
                for row in range(rows):
                    poke(grad_edges + (edge + row) * n_features + k, peek(dots + row))


@subroutine
def _through_dots(
    grad: int, x: int, layer: int, grad_layer: int, grad_x: int, start: int, shape: Any
) -> None:
    """The gradients of a layer from the rows ``x`` to one number each. ``start`` may be 0."""
    rows, width, step = shape
    for column in range(0, width, LANES):
        weight, sums = read(layer + step + column), splat(0)
        for row in range(rows):
            place, g = row * step + column, peek(grad + row)
            sums += read(x + place) * g
            write(grad_x + place, weight * g + (read(start + place) if start else splat(0)))
        write(grad_layer + step + column, read(grad_layer + step + column) + sums)
    sums = splat(0)
    for row in range(0, rows, LANES):
        sums += read(grad + row, rows - row)
    poke(grad_layer, peek(grad_layer) + total(sums))
