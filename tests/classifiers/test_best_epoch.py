import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import ttest_rel
from sklearn.exceptions import ConvergenceWarning
from skorch.history import History

from skjet._training.best_epoch import BestEpoch, clearly_worse
from tests.classifiers.taggers import make_tagger


def kept_epoch(losses):
    """Of a fit whose validation batches have these ``(epochs, batches)`` losses."""
    net = SimpleNamespace(history=History(), module_=torch.nn.Linear(1, 1), callbacks_=[])
    net.stopped, net.max_epochs = False, len(losses)
    callback = BestEpoch(None).initialize()
    callback.on_train_begin(net)
    for epoch, row in enumerate(losses, 1):
        batches = [{"valid_loss": loss, "valid_batch_size": 15} for loss in row]
        net.history.append({"epoch": epoch, "batches": batches})
        net.progress = epoch / len(losses)
        net.module_.bias.data.fill_(epoch)
        callback.on_epoch_end(net)
    callback.on_train_end(net)
    return net.module_.bias.item()


def noisy(means, seed, noise=0.1):
    rng = np.random.default_rng(seed)
    hardness = rng.uniform(0, 1, 20)
    return np.array(means)[:, None] + hardness + rng.normal(0, noise, (len(means), 20))


def test_noise_does_not_choose_an_early_epoch():
    fits = [noisy(np.linspace(0.2, 0.18, 20), seed) for seed in range(100)]
    assert sum(losses.mean(1).argmin() < 10 for losses in fits) > 15
    assert min(map(kept_epoch, fits)) > 15


def test_overtraining_ends_on_the_last_epoch_before_it():
    assert kept_epoch(noisy([0.5, 0.2, 0.2, 0.2, 0.4, 0.6], 0)) == 4


def test_a_diverged_epoch_is_dropped_however_much_its_losses_scatter():
    assert kept_epoch([[0.5] * 4, [0.2] * 4, [0, 0, 0, 900]]) == 2


def test_a_loss_that_negative_weights_cancel_is_no_yardstick():
    assert kept_epoch([[0.5, -0.4, 0.3, -0.38], [0.4, -0.3, 0.3, -0.2]]) == 2
    assert kept_epoch([[0.5, -0.4, 0.3, -0.5], [0, 0, 0, 900]]) == 1


def test_the_comparison_is_a_paired_t_test():
    pairs = [noisy([0.27, 0.2], seed) for seed in range(40)]
    expected = [ttest_rel(a, b, alternative="greater").pvalue < 0.01 for a, b in pairs]
    found = [clearly_worse(*([[x, 15] for x in row] for row in pair)) for pair in pairs]
    assert found == expected
    assert 5 < sum(found) < 35


def test_batches_of_other_sizes_are_compared_unpaired():
    best = [[0.1, 10], [0.3, 10], [0.2, 10], [0.2, 10]]
    assert clearly_worse([[0.9, 13], [1.0, 13], [1.1, 14]], best)
    assert not clearly_worse([[0.2, 13], [0.3, 13], [0.4, 14]], best)


def test_only_a_fit_that_ends_still_improving_warns():
    with pytest.warns(ConvergenceWarning, match="its 3 epochs.*Raise max_epochs"):
        kept_epoch(noisy([1, 0.6, 0.2], 0))
    with warnings.catch_warnings(action="error"):
        kept_epoch(noisy([1, 0.21, 0.2], 0))


def test_a_small_validation_set_comes_in_enough_batches_to_judge_its_noise(X, y):
    tagger = make_tagger("pfn", validation_fraction=0.5).fit(X[:80], y[:80])
    assert tagger[-1].history_[-1, "valid_batch_count"] == 10  # of four jets each
