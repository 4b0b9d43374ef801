"""The Lorentz group's irreducible representations, and their Clebsch–Gordan products.

A tensor of the irrep (k, n) is a polynomial of degree k in a spinor (x, y) and of degree n in its
conjugate. Its components are the coefficients, and it is stored as ``(components, 2, channels,
particles)``, with the real and the imaginary part along the second axis. Several irreps lie end to
end along the first.
"""

from collections.abc import Sequence
from itertools import product
from math import comb, perm

import numpy as np
import torch
from torch import Tensor, nn

Irrep = tuple[int, int]

SCALAR, VECTOR = (0, 0), (1, 1)
#: All that products of vectors reach, up to three dimensions for each factor.
IRREPS: tuple[Irrep, ...] = (SCALAR, VECTOR, (2, 0), (0, 2), (2, 2))


def dimension(irrep: Irrep) -> int:
    return (irrep[0] + 1) * (irrep[1] + 1)


def as_spinors(p4: Tensor) -> Tensor:
    """``(particles, 4)`` to one channel of (1, 1): the matrix E + p·σ, whose determinant is m²."""
    x, y, z, energy = p4.unbind(1)
    zero = torch.zeros_like(x)
    parts = [energy + z, zero, x, -y, x, y, energy - z, zero]
    return torch.stack(parts).unflatten(0, (4, 2, 1))


def transvectant(a: int, b: int, degree: int) -> np.ndarray:
    """SL(2, ℂ)'s map from polynomials f and g of degrees a and b to one of the third degree.

    It is Σₜ (−1)ᵗ C(r, t) · ∂ₓʳ⁻ᵗ∂ᵧᵗ f · ∂ₓᵗ∂ᵧʳ⁻ᵗ g, with r contracted indices. The result is
    ``(degree + 1, a + 1, b + 1)`` by the powers of y, and zero if there is no such map.
    """
    table, (r, odd) = np.zeros((degree + 1, a + 1, b + 1)), divmod(a + b - degree, 2)
    if odd or not 0 <= r <= min(a, b):
        return table
    for i, j, t in product(range(a + 1), range(b + 1), range(r + 1)):
        of_f, of_g = perm(a - i, r - t) * perm(i, t), perm(b - j, t) * perm(j, r - t)
        if of_f * of_g:
            table[i + j - r, i, j] += (-1) ** t * comb(r, t) * of_f * of_g
    return table


def clebsch_gordan(left: Irrep, right: Irrep, result: Irrep) -> np.ndarray:
    """``(result, left, right)`` components: a transvectant for the spinor and for its conjugate.

    They are small integers over a power of two, and so exact in any type of float.
    """
    table = np.kron(*map(transvectant, left, right, result))
    return table / 2 ** np.ceil(np.log2(max(1, abs(table).max())))


class Product(nn.Module):
    """The product of two sets of irreps, channel by channel, reduced to the ``wanted`` ones.

    Without ``right``, it is a set's product with itself, and leaves out what vanishes or repeats.
    """

    first: Tensor
    second: Tensor
    table: Tensor

    def __init__(
        self,
        left: Sequence[Irrep],
        right: Sequence[Irrep] | None = None,
        wanted: Sequence[Irrep] = IRREPS,
    ) -> None:
        super().__init__()
        rows, columns = _places(left), _places(right or left)
        shape = sum(map(dimension, left)), sum(map(dimension, right or left))
        #: For each irrep that results, in how many ways it does.
        self.paths: dict[Irrep, int] = {}
        tables = []
        for result in wanted:
            paths = []
            for a, b in product(rows, columns):
                table = np.zeros((dimension(result), *shape))
                table[:, rows[a], columns[b]] = clebsch_gordan(a, b, result)
                if right is None:  # xᵢxⱼ = xⱼxᵢ, so one triangle serves
                    table = np.triu(table) + np.tril(table, -1).swapaxes(1, 2) * (a == b)
                if table.any():
                    paths.append(table)
            if paths:
                self.paths[result] = len(paths)
                tables.append(np.stack(paths, axis=1).reshape(-1, *shape))
        whole = np.concatenate(tables)
        i, j = np.nonzero(whole.any(0))
        self.constants = {"first": i, "second": j, "table": whole[:, i, j]}
        for name, values in self.constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.register_load_state_dict_post_hook(_restore_constants)

    def forward(self, left: Tensor, right: Tensor | None = None) -> Tensor:
        """The result's rows go by irrep, then by component, and then by path."""
        right = left if right is None else right
        a, b = (x.index_select(0, self.first) for x in left.unbind(1))
        c, d = (x.index_select(0, self.second) for x in right.unbind(1))
        table = self.table.to(left.dtype)
        parts = [a * c - b * d, a * d + b * c]
        return torch.stack([(table @ x.flatten(1)).unflatten(1, x.shape[1:]) for x in parts], dim=1)


class Mixing(nn.Module):
    """For each irrep, complex combinations of all its paths and channels in some ``sources``.

    A source is as :class:`Product` gives it, and is described by its ``paths``.
    """

    def __init__(self, sources: Sequence[dict[Irrep, int]], before: int, after: int) -> None:
        super().__init__()
        self.sources = sources
        counts = {irrep: sum(paths.get(irrep, 0) for paths in sources) for irrep in IRREPS}
        self.irreps = [irrep for irrep in IRREPS if counts[irrep]]
        # The real and the imaginary part.
        self.weights = nn.ParameterList(
            torch.randn(2, after, counts[irrep], before) / (2 * counts[irrep] * before) ** 0.5
            for irrep in self.irreps
        )

    def forward(self, tensors: Sequence[Tensor]) -> Tensor:
        """One path of each of ``irreps``."""
        parts: dict[Irrep, list[Tensor]] = {irrep: [] for irrep in self.irreps}
        for x, paths in zip(tensors, self.sources, strict=True):
            sizes = [dimension(irrep) * n for irrep, n in paths.items()]
            for (irrep, n), part in zip(paths.items(), x.split(sizes), strict=True):
                parts[irrep].append(part.unflatten(0, (dimension(irrep), n)))
        mixed = []
        for irrep, weight in zip(self.irreps, self.weights, strict=True):
            x = torch.cat(parts[irrep], dim=1).flatten(1, 3)
            real, imaginary = weight.to(x.dtype).unbind()
            rows = [torch.stack(row, dim=2) for row in ([real, -imaginary], [imaginary, real])]
            mixed.append(torch.cat(rows).flatten(1) @ x)
        return torch.cat(mixed).unflatten(1, (2, -1))


def _restore_constants(module: Product, _: object) -> None:
    """They are no part of a model file, which is loaded into memory that holds anything."""
    for name, values in module.constants.items():
        module.get_buffer(name).copy_(torch.from_numpy(values))


def _places(irreps: Sequence[Irrep]) -> dict[Irrep, slice]:
    ends = np.cumsum([dimension(irrep) for irrep in irreps]).tolist()
    return {x: slice(end - dimension(x), end) for x, end in zip(irreps, ends, strict=True)}
