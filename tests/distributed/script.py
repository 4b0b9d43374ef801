"""Run both alone and under torchrun. Each process records what it ends with."""

import json
import os
import sys
from pathlib import Path

import numpy as np
from skorch.callbacks import Callback

import skjet
from skjet._archive import file
from skjet._training import net
from skjet.datasets import load_top_sample
from skjet.io import open_jets
from tests.classifiers.taggers import TAGGERS, make_tagger
from tests.helpers import tiny_tagger, weights_of


class Seen(Callback):
    def __init__(self):
        self.weights = []

    def on_batch_end(self, net, batch, training, **kwargs):
        if training:
            self.weights += batch[0].weight.tolist()


class StopsAlone(Callback):
    def on_epoch_end(self, net, **kwargs):
        if int(os.environ.get("RANK", 1)) == 1:
            raise skjet.StopTraining


def run(folder):
    rank = int(os.environ.get("RANK", 0))
    X, y = load_top_sample(return_X_y=True)
    results = {}

    def record(name, tagger, **more):
        losses = [row.get("valid_loss") for row in tagger[-1].history_]
        results[name] = {"weights": weights_of(tagger[-1]).tolist(), "losses": losses, **more}

    for name in TAGGERS:  # 101 jets make uneven batches; without a seed, the leader's counts
        record(name, make_tagger(name, random_state=None).fit(X[:101], y[:101]))
    exact = make_tagger("pfn", max_epochs=2, optimizer="sgd", augment=None)
    record("exact", exact.fit(X[:203], y[:203]))
    tagger = tiny_tagger(max_epochs=3, lr=0.02).fit(X[:2000], y[:2000])
    record("memory", tagger, accuracy=tagger.score(X[4000:], y[4000:]))

    files, labels = open_jets(folder / "*.parquet", buffer_size=256)
    tagger = tiny_tagger(max_epochs=3, lr=0.02).fit(files, labels)
    record("files", tagger, accuracy=tagger.score(X[4000:], y[4000:]))
    seen, ids = Seen(), np.arange(1.0, len(labels) + 1)
    tagger = tiny_tagger(callbacks=[seen, StopsAlone()], validation_fraction=None)
    tagger.fit(files, labels, net__sample_weight=ids)
    record("shards", tagger, seen=np.round(np.array(seen.weights) * ids.mean()).tolist())

    writes, write, step = [], file.write, net.TaggerNet.train_step

    def interrupted(self, batch):
        if self.steps_done == 4:
            raise KeyboardInterrupt
        return step(self, batch)

    file.write = lambda *args: (writes.append(1), write(*args))
    checkpoints = folder / f"checkpoints{os.environ.get('WORLD_SIZE')}"
    net.TaggerNet.train_step = interrupted
    try:
        tiny_tagger(checkpoint_dir=checkpoints).fit(X[:96], y[:96])
    except KeyboardInterrupt:
        net.TaggerNet.train_step = step
    record(
        "resumed", tiny_tagger(checkpoint_dir=checkpoints).fit(X[:96], y[:96]), writes=len(writes)
    )
    record("unbroken", tiny_tagger().fit(X[:96], y[:96]))

    try:
        tiny_tagger().fit(X[rank : 96 + rank], y[rank : 96 + rank])
    except ValueError as error:
        results["error"] = str(error)
    (folder / f"{os.environ.get('RANK', 'alone')}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    run(Path(sys.argv[1]))
