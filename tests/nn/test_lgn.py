"""LGN's products, its equations and its symmetry."""

from itertools import product

import awkward as ak
import numpy as np
import pytest
import torch
from scipy.linalg import expm
from torch.nn import functional as F

import skjet
from skjet.nn import JetBatch, Packing
from skjet.nn.irreps import IRREPS, SCALAR, VECTOR, clebsch_gordan
from skjet.nn.lgn import LGN
from skjet.physics import P4
from tests.helpers import flat, randomize, truncated
from tests.nn.per_jet import assert_equals_per_jet

METRIC = torch.tensor([-1.0, -1, -1, 1]).double()
PAULI = torch.tensor([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]], [[1, 0], [0, 1]]])


def representation(matrix, irrep):
    """What substituting (x, y) @ matrix for a spinor does to a polynomial's coefficients."""

    def power(g, degree):
        columns = []
        for ys in range(degree + 1):
            columns.append(np.ones(1))
            for factor in [g[:, 0]] * (degree - ys) + [g[:, 1]] * ys:
                columns[-1] = np.convolve(columns[-1], factor)
        return np.stack(columns, axis=1)

    return np.kron(power(matrix, irrep[0]), power(matrix.conj(), irrep[1]))


def occurs(left, right, result):
    return all(
        c in range(abs(a - b), a + b + 1, 2) for a, b, c in zip(left, right, result, strict=True)
    )


def test_the_coefficients_commute_with_the_group_and_follow_the_triangle_rule():
    matrix = expm(np.array([[0.3 + 0.2j, -0.5j], [0.7 + 0.1j, -0.3 - 0.2j]]))
    for irreps in product(IRREPS, repeat=3):
        table, (a, b, c) = clebsch_gordan(*irreps), (representation(matrix, x) for x in irreps)
        assert table.any() == occurs(*irreps)
        moved = np.einsum("kij,ia,jb->kab", table, a, b)
        np.testing.assert_allclose(moved, np.einsum("lk,kab->lab", c, table), atol=1e-12)
        assert (table.astype(np.float16) == table).all()


def times(left, right, a, b, result):
    """Tensors are complex, ``(..., channels, components)``."""
    table = torch.tensor(clebsch_gordan(a, b, result)).to(left.dtype)
    return torch.einsum("kab,...a,...b->...k", table, left, right)


def mix(weight, paths):
    return torch.einsum("opc,pnck->nok", torch.complex(*weight), torch.stack(paths))


def spinors(p4):
    return torch.einsum("...m,mab->...ab", p4.cdouble(), PAULI.cdouble()).flatten(-2)[..., None, :]


def to_real(z):
    return torch.cat([z.real, z.imag], dim=1)[..., 0]


def to_complex(s):
    return torch.complex(*s.chunk(2, dim=1))[..., None]


def lgn(net, jet):
    """In complex numbers and in the laboratory's frame, with a product for every pair."""
    beams = torch.tensor([[0, 0, 1, 2**0.5], [0, 0, -1, 2**0.5]], dtype=torch.float64)
    p = torch.cat([beams, torch.stack([jet[name] for name in P4], dim=1)]) / 4
    own = torch.stack([(p**2 @ METRIC).asinh(), torch.arange(len(p)) < 2], dim=1)
    invariants = [net.scalars(torch.cat([own, F.pad(jet["features"], (0, 0, 2, 0))], dim=1))]
    x = {SCALAR: to_complex(invariants[0]), VECTOR: mix(net.vectors.weights[0], [spinors(p)])}
    differences = p[:, None] - p
    for layer in net.layers:
        bells = 1 / (1 + ((differences**2 @ METRIC)[..., None] / layer.log_widths.exp()) ** 2)
        f, old, new = layer.filters(bells)[..., None] / 16, list(x), {}
        for result, weight in zip(IRREPS, layer.mixing.weights, strict=True):
            same = [x[result]] if result in x else []
            squares = [
                times(x[a], x[b], a, b, result)
                for i, a in enumerate(old)
                for b in old[i:]
                # A tensor's square has no part that is antisymmetric.
                if occurs(a, b, result) and (a != b or (2 * sum(a) - sum(result)) % 4 == 0)
            ]
            messages = [
                (f * times(spinors(differences), x[b][None], VECTOR, b, result)).sum(1)
                for b in old
                if occurs(VECTOR, b, result)
            ]
            new[result] = mix(weight, same + squares + [(f * v).sum(1) for v in same] + messages)
        s = to_real(new.pop(SCALAR)).asinh()
        invariants.append(s + layer.mlp(s))
        x = {SCALAR: to_complex(invariants[-1])}
        for irrep, tensor in new.items():
            square = times(tensor, tensor, irrep, irrep, SCALAR)
            x[irrep] = tensor / (1 + square.abs() ** 2) ** 0.25
            invariants.append(to_real(square).asinh())
    return torch.cat(invariants, dim=1).sum(0) / 16


def test_it_equals_its_equations():
    torch.manual_seed(0)
    assert_equals_per_jet(randomize(LGN(5, (2, 3, 2), True)), lgn, counts=(6, 0, 1, 4))


@torch.no_grad()
@pytest.mark.parametrize("beams", [False, True])
def test_real_jets_are_encoded_alike_in_every_frame_just_without_beams(X, beams):
    """With the default channels, and with jets too light to have a frame."""
    torch.manual_seed(0)
    net, particles = LGN(0, (2, 4, 4, 2), beams), truncated(X, [1, 2, 3, 10, 200, 200])
    packing = Packing.from_counts(torch.tensor(ak.to_numpy(ak.num(particles))))
    p4 = np.stack([flat(particles[name]) for name in P4]).astype(np.float64)

    def encoded(matrix):
        fields = dict(zip(P4, torch.tensor(matrix @ p4), strict=True))
        return net.double()(JetBatch.of(packing, fields)).jet

    def change(matrix):
        return (encoded(matrix) - encoded(np.eye(4))).abs().amax(1)

    def generated(i, j, amount):
        generator = np.zeros((4, 4))
        generator[i, j], generator[j, i] = amount, amount if j == 3 else -amount
        return expm(generator)

    assert change(generated(0, 1, 1.0)).max() < 1e-6
    for moved in (generated(2, 3, 2.0), generated(1, 2, 1.0) @ generated(0, 3, -1.5)):
        assert change(moved).min() > 1e-3 if beams else change(moved).max() < 1e-6
    assert change(1.2 * np.eye(4))[-2:].min() > 1e-3


@pytest.mark.parametrize("factor", [1e-3, 100])
def test_scores_and_gradients_stay_finite_far_from_the_usual_energies(X, factor):
    torch.manual_seed(0)
    net, particles = LGN(0, (2, 4, 4, 2), True), truncated(X, [0, 1, 2, 200, 200])
    packing = Packing.from_counts(torch.tensor(ak.to_numpy(ak.num(particles))))
    fields = {name: factor * torch.tensor(flat(particles[name])) for name in P4}
    encoded = net(JetBatch.of(packing, fields)).jet
    encoded.sum().backward()
    assert encoded.abs().max() < 1e3
    assert all(weight.grad.isfinite().all() for weight in net.parameters())


def test_sizes_that_cannot_work_are_refused(X, y):
    with pytest.raises(ValueError, match="at least two"):
        skjet.LGNClassifier((4,)).fit(X, y)
    huge = ak.unflatten(ak.flatten(X.constituents)[:518], np.array([513, 5]))
    with pytest.raises(ValueError, match="513 particles; LGNClassifier's limit is 512"):
        skjet.LGNClassifier(validation_fraction=None).fit(huge, [0, 1])
