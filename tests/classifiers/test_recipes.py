import copy

import pytest
import torch
from weaver.utils.nn.optimizer.ranger import Ranger as WeaversRanger

from skjet._training.optimizers import OPTIMIZERS
from skjet._training.schedules import SCHEDULES


@pytest.mark.parametrize(
    ("name", "epochs", "factors"),
    [
        ("steps", 30, {0: 1, 9.9: 1, 10.1: 0.1, 29: 0.01}),
        ("flat_decay", 20, {0: 1, 14: 1, 17: 0.1, 20: 0.01}),
        ("cosine", 10, {0: 1, 5: 0.5, 10: 0}),
        ("cosine_restarts", 35, {0: 0.25, 3.5: 1, 6: 0.5, 8.001: 1, 12: 0.5, 24: 0.5, 34.5: 0.125}),
    ],
)
def test_schedules_pass_through_their_papers_points(name, epochs, factors):
    assert {e: SCHEDULES[name](e / epochs) for e in factors} == pytest.approx(factors, abs=1e-5)


def descend(make_optimizer, steps):
    weight = torch.nn.Parameter(torch.tensor([3.0, -2.0]))
    optimizer = make_optimizer([weight])
    for _ in range(steps):
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()
    return weight.tolist()


def test_lion_steps_by_the_sign_after_decay():
    found = descend(lambda weights: OPTIMIZERS["lion"](weights, 0.1, 0.5), 1)
    assert found == pytest.approx([3 * 0.95 - 0.1, -2 * 0.95 + 0.1])


def test_ranger_follows_weavers():
    found = descend(lambda weights: OPTIMIZERS["ranger"](weights, 0.05, 0.01), 100)
    assert found == pytest.approx(
        descend(lambda w: WeaversRanger(w, 0.05, weight_decay=0.01), 100), rel=1e-3
    )


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_follows_torchs_on_matrices_and_adamw_elsewhere(shape):
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(size)) for size in (shape, (5,))]
    theirs, start = copy.deepcopy(ours), ours[0].clone()
    optimizers = [
        OPTIMIZERS["muon"](ours, 0.01, 0.1),
        torch.optim.Muon(theirs[:1], 0.01, 0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[1:], 0.01, weight_decay=0.1),
    ]
    for _ in range(5):
        for a, b in zip(ours, theirs, strict=True):
            b.grad = torch.randn_like(b)
            a.grad = b.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0] - theirs[0]).norm() < 0.03 * (theirs[0] - start).norm()
    torch.testing.assert_close(ours[1], theirs[1])
