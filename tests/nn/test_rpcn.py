import copy

import awkward as ak
import numpy as np
import pytest
import torch
from torch.nn import functional as F

import skjet
from skjet.nn.rpcn import CORE, RPCN
from tests.helpers import randomize, truncated
from tests.nn.backbones import RandomJets


def response(net, p4, features):
    """``(orientations, filters)``: each filter, written out, on the jet turned by each angle."""
    pt = p4[:, :2].norm(dim=1)
    z = (pt / pt.sum())[:, None]
    point = torch.complex(torch.asinh(p4[:, 2] / pt), torch.atan2(p4[:, 1], p4[:, 0]))[:, None]
    point = point - (z * point).sum()
    r = (point.abs() ** 2 + CORE**2).sqrt()
    point = point * torch.exp(-1j * (z * point / r).sum().angle())
    inputs = [(4 * (r - 0.2)).clamp(-5, 5), r.log() + 2]
    inputs += [] if net.irc_safe else [0.7 * (z.log() + 4.7), 10 * z, features]
    h, rows = net.radial(torch.cat(inputs, dim=1)), []
    for step in range(net.orientations):
        turned = point * np.exp(-2j * np.pi * step / net.orientations) / r
        value = net.round(h)
        for m, layer in enumerate(net.modes, start=1):
            value = value + (torch.complex(*layer(h).chunk(2, dim=1)).conj() * turned**m).real
        rows.append((value * z if net.irc_safe else value).sum(0))
    return torch.stack(rows)


def by_the_equations(net, batch):
    sizes = batch.packing.counts.tolist()
    jets = zip(batch.p4().split(sizes), batch["features"].split(sizes), strict=True)
    x = net.norm(torch.stack([response(net, *jet).T for jet in jets])).relu()

    def convolve(x, linear, norm):
        kernel = linear.weight.unflatten(1, (3, -1)).transpose(1, 2)
        return norm(F.conv1d(F.pad(x, (1, 1), "circular"), kernel))

    for block in net.blocks:
        first, second = zip(block.linears, block.norms, strict=True)
        x = (x + convolve(convolve(x, *first).relu(), *second)).relu()
    return x.mean(2)


@pytest.mark.parametrize(("safe", "training"), [(False, True), (True, False)])
def test_it_follows_its_equations(safe, training):
    batch = RandomJets(pf=[6, 0, 1, 9, 2]).packed().double()
    net = RPCN(5, [8, 7], 4, 2, modes=3, orientations=7, irc_safe=safe)
    net = randomize(net).double().train(training)
    twin, weights = copy.deepcopy(net), torch.randn(5, 4, dtype=torch.float64)
    found, expected = net(batch).jet, by_the_equations(twin, batch)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found, list(net.parameters()), weights),
        torch.autograd.grad(expected, list(twin.parameters()), weights),
    )


@pytest.fixture(scope="module")
def particles(X):
    """pT, and η + iφ about the first particle."""
    p = truncated(X, [30] * 96)
    pt = np.hypot(p.px, p.py)
    phi = np.arctan2(p.py, p.px)
    phi = (phi - phi[:, 0] + np.pi) % (2 * np.pi) - np.pi
    eta = np.arcsinh(p.pz / pt)
    return pt, eta - eta[:, 0] + 1j * phi


def jets(pt, point):
    return ak.zip({"pt": pt, "eta": np.real(point) + 0.5, "phi": np.imag(point) + 3})


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "safe"])
def fitted(request, particles, y):
    options = {"irc_safe": request.param, "max_epochs": 3, "random_state": 0, "head": 16}
    return skjet.RPCNClassifier((16,), 8, 1, **options).fit(jets(*particles), y)


def change(net, before, after):
    """The typical change of the scores, relative to their spread among jets."""
    old, new = (net.decision_function(jets(*x)) for x in (before, after))
    return np.sqrt(np.mean((new - old) ** 2)) / old.std()


def test_turning_a_jet_about_its_axis_leaves_its_score(fitted, particles):
    pt, point = particles
    for angle in (0.13, 2.0, np.pi):
        assert change(fitted, particles, (pt, point * np.exp(1j * angle))) < 1e-4
    # A mirror image has the same radii, so only the harmonics can tell.
    assert change(fitted, particles, (pt, np.conjugate(point))) > 5e-2


def test_only_the_safe_form_is_infrared_and_collinear_safe(fitted, particles):
    pt, point = particles

    def joined(*parts):
        return ak.concatenate(parts, axis=1)

    split = joined(0.3 * pt[:, :5], 0.7 * pt[:, :5], pt[:, 5:]), joined(point[:, :5], point)
    soft = joined(pt, 1e-8 * pt[::-1]), joined(point, point[::-1])
    for changed in (split, soft):
        assert (change(fitted, particles, changed) < 1e-4) == fitted.irc_safe
    assert change(fitted, particles, (joined(pt, pt[::-1]), soft[1])) > 0.1


def test_too_few_orientations_are_refused(X, y):
    with pytest.raises(ValueError, match="needs more than 12 orientations"):
        skjet.RPCNClassifier(orientations=12).fit(X, y)
