"""File-backed jets in pipelines and searches."""

import tracemalloc

import awkward as ak
import numpy as np
import pytest
from scipy import sparse
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from skorch.callbacks import Callback

import skjet
from skjet._training import net
from skjet.io import open_jets, read_jets
from skjet.io._tables import FileTable
from skjet.metrics import make_rejection_scorer
from skjet.pretrained import JETCLASS_CLASSES
from tests.classifiers.taggers import TAGGERS, make_tagger
from tests.helpers import tiny_tagger, weights_of
from tests.io.writers import jetclass_columns, write_root


@pytest.fixture(scope="module")
def pattern(sample, tmp_path_factory):
    """600 jets in four files of one class each."""
    X, y, folder = *sample, tmp_path_factory.mktemp("jets")
    for i in range(4):
        jets = X[y == i % 2][150 * i : 150 * (i + 1)]
        write_root(folder / f"{i}.root", jetclass_columns(jets, ["QCD", "Tbqq"][i % 2]))
    return folder / "*.root"


@pytest.fixture
def files(pattern):
    return open_jets(pattern, buffer_size=128)


class Record(Callback):
    def __init__(self):
        self.epochs = []

    def on_epoch_begin(self, net, **kwargs):
        self.epochs.append([])

    def on_batch_end(self, net, batch, training, **kwargs):
        if training:
            self.epochs[-1].append((batch[0].weight.numpy(), batch[1].numpy()))


@pytest.mark.parametrize("name", TAGGERS)
def test_every_tagger_trains_on_files_and_predicts_as_in_memory(files, name):
    X, y = files
    rows = np.random.default_rng(0).integers(len(y), size=200)
    tagger = make_tagger(name).fit(X[rows], y[rows])
    expected = tagger.predict_proba(X.load()[rows])
    np.testing.assert_allclose(tagger.predict_proba(X[rows]), expected, atol=1e-5)


def test_empty_jets_and_jet_features_keep_their_rows(sample, tmp_path):
    X, y = sample[0][:400], sample[1][:400]
    keep = ak.local_index(X.constituents) < np.where(np.arange(400) // 100 == 1, 0, y * 7)
    columns = {"constituents": X.constituents[keep], "jet_tau": np.linspace(0, 1, 400), "label": y}
    ak.to_parquet(ak.Array(columns), tmp_path / "jets.parquet", row_group_size=50)
    files, labels = open_jets(tmp_path / "jets.parquet", buffer_size=80)
    tagger = tiny_tagger(jet_features=["jet_tau"]).fit(files, labels)
    expected = tagger.predict_proba(files.load())
    np.testing.assert_allclose(tagger.predict_proba(files), expected, atol=1e-6)


@pytest.mark.parametrize("layout", ["a class a file", "one row group, sorted", "one rare class"])
def test_each_jet_is_seen_once_an_epoch_in_mixed_batches(sample, tmp_path, layout):
    X = skjet.as_jets(sample[0].constituents[:, :2])
    y = np.repeat(np.arange(10), 600) if layout != "one rare class" else np.arange(6000) // 5400
    table = ak.Array({"constituents": X.constituents, "label": y})
    if layout == "one row group, sorted":
        ak.to_parquet(table, tmp_path / "0.parquet")
    else:
        for i in range(20):
            ak.to_parquet(
                table[300 * i : 300 * (i + 1)], tmp_path / f"{i:02}.parquet", row_group_size=50
            )
    files, labels = open_jets(tmp_path / "*.parquet", buffer_size=800)
    record, ids = Record(), np.arange(1.0, 6001)
    tagger = tiny_tagger(batch_size=200, validation_fraction=None, callbacks=[record])
    tagger.fit(files, labels, net__sample_weight=ids)
    orders = []
    for epoch in record.epochs:
        seen, classes = (np.concatenate(column) for column in zip(*epoch, strict=True))
        orders.append((seen * ids.mean()).round().astype(int) - 1)
        assert sorted(orders[-1]) == list(range(6000))
        assert classes.tolist() == y[orders[-1]].tolist()
        shares = np.array([np.bincount(batch, minlength=y.max() + 1) / 200 for _, batch in epoch])
        assert np.abs(shares - np.bincount(y) / 6000).max() < 0.085  # four standard deviations
    assert len(set(orders[0][:200]) & set(orders[1][:200])) < 100


def test_searches_take_files_and_learn(files):
    scorer = make_rejection_scorer(0.8, "Tbqq")
    tagger = tiny_tagger(max_epochs=4, lr=0.02)
    assert cross_val_score(tagger, *files, cv=2, scoring="roc_auc").min() > 0.8
    search = GridSearchCV(tagger, {"net__lr": [0.0, 0.02]}, scoring=scorer, cv=2, n_jobs=2)
    assert search.fit(*files).best_params_ == {"net__lr": 0.02}


def test_jets_that_fit_in_the_buffer_train_as_in_memory(pattern):
    fits = []
    for X, y in (open_jets(pattern), read_jets(pattern)):
        X, _, y, _ = train_test_split(X, y, random_state=0)
        fits.append(weights_of(tiny_tagger().fit(X, y)[-1]))
    np.testing.assert_array_equal(*fits)


def test_a_fit_resumes_within_an_epoch(files, tmp_path, monkeypatch):
    monkeypatch.setattr(net, "SECONDS_BETWEEN_SAVES", 0)
    expected = tiny_tagger().fit(*files)
    steps, take_step = [], net.TaggerNet.train_step

    def counted(self, *args):
        steps.append(self.steps_done)
        if len(steps) == 27:
            raise KeyboardInterrupt
        return take_step(self, *args)

    monkeypatch.setattr(net.TaggerNet, "train_step", counted)
    with pytest.raises(KeyboardInterrupt):
        tiny_tagger(checkpoint_dir=tmp_path).fit(*files)
    resumed = tiny_tagger(checkpoint_dir=tmp_path).fit(*files)
    assert 17 < steps[27] <= 26  # an epoch has 17 steps
    np.testing.assert_array_equal(weights_of(resumed[-1]), weights_of(expected[-1]))
    tiny_tagger(checkpoint_dir=tmp_path).set_params(features__max_particles=9).fit(*files)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    "transformer",
    [
        skjet.JetObservables(["mass", "girth"]),
        skjet.JetImager(8, output="csr"),
        skjet.JetImager(8, output="dense"),
        skjet.JetConstituentFeaturizer("full", scaling="learned"),
    ],
    ids=repr,
)
def test_transformers_give_what_they_give_in_memory(files, transformer):
    def values(X):
        result = transformer.fit_transform(X)
        if sparse.issparse(result) or isinstance(result, np.ndarray):
            return result.toarray() if sparse.issparse(result) else result
        return ak.flatten(skjet.as_jets(result).constituents.features).to_numpy()

    X = files[0][::-3]
    np.testing.assert_allclose(values(X), values(X.load()), atol=1e-5)


def test_only_the_columns_that_the_features_need_are_read(files, monkeypatch):
    X, y = files
    tagger = tiny_tagger().set_params(features__features=["kin", "tanh_d0"]).fit(X, y)
    read, original = set(), FileTable.read

    def recording(self, name, entries):
        if entries.start > 40:  # the first few jets are read whole
            read.add(name)
        return original(self, name, entries)

    monkeypatch.setattr(FileTable, "read", recording)
    tagger.predict(X)
    names = {name.removeprefix("part_") for name in read if not name.startswith("jet_")}
    assert names == {"px", "py", "pz", "energy", "d0val"}


def test_indexing(files):
    X, y = files
    jets = X.load()
    for key in (slice(5, 500, 7), slice(None, None, -1), y == "QCD", [-1, 3, 3], []):
        assert X[key]["jet_pt"].tolist() == jets.jet_pt.to_numpy()[key].tolist()
        assert X[key][1::2].load().jet_pt.tolist() == jets.jet_pt.to_numpy()[key][1::2].tolist()
    assert X[-1].jet_pt == jets[-1].jet_pt
    assert set(y) < set(JETCLASS_CLASSES)
    with pytest.raises(IndexError):
        X[[600]]
    with pytest.raises(AttributeError, match="jet_sdmass"):
        _ = X.weight


def test_memory_does_not_follow_the_number_of_jets(sample, tmp_path):
    for i in range(8):
        ak.to_parquet(
            ak.Array({"constituents": sample[0].constituents, "label": sample[1]}),
            tmp_path / f"{i}",
        )
    peaks = []
    for pattern in ("[01]", "*"):
        X, y = open_jets(tmp_path / pattern, buffer_size=2048)
        tagger = make_tagger("pfn", batch_size=1024)
        tracemalloc.start()
        tagger.fit(X, y).predict(X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 200 * 36_000  # one jet's features take 670 bytes


class StopAtOnce(Callback):
    def on_batch_end(self, *args, **kwargs):
        raise net.StopTraining


@pytest.fixture(scope="module")
def many_tiny_jets(tmp_path_factory):
    path, n = tmp_path_factory.mktemp("many") / "jets.parquet", 600_000
    rng, ones = np.random.default_rng(0), np.ones(n, "f4")
    particles = ak.unflatten(ak.zip({"px": 50 * ones, "py": ones, "pz": ones}), np.ones(n, int))
    columns = {"label": rng.integers(10, size=n), "w": rng.random(n, "f4"), "ev": np.arange(n) // 2}
    ak.to_parquet(ak.Array({"constituents": particles, **columns}), path, row_group_size=20_000)
    return path


@pytest.mark.parametrize("case", ["names", "weighted and reversed", "events", "regression"])
def test_a_fit_keeps_under_16_bytes_a_jet(many_tiny_jets, case):
    options = {
        "weighted and reversed": {"weight": "w"},
        "events": {"fields": {"event_index": "ev"}},
    }
    X, y = open_jets(many_tiny_jets, buffer_size=8192, **options.get(case, {}))
    y = {"names": np.array(JETCLASS_CLASSES)[y], "regression": y * 1.0}.get(case, y)
    kind = skjet.PFNRegressor if case == "regression" else skjet.PFNClassifier
    network = kind((4,), head=4, batch_size=256, optimizer="adamw", callbacks=[StopAtOnce()])
    tagger, peaks = make_pipeline(skjet.JetConstituentFeaturizer(["log_pt"]), network), []
    for size in (100, 300_000, 600_000):  # the first fit imports and compiles
        rows = np.arange(size)[::-1] if "reversed" in case else slice(size)
        jets, labels = X[rows], y[rows]
        if size > 100:
            tracemalloc.start()
        tagger.fit(jets, labels)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 16 * 300_000


def test_a_prediction_keeps_under_16_bytes_a_jet(many_tiny_jets, monkeypatch):
    X, y = open_jets(many_tiny_jets, buffer_size=8192)
    tagger, peaks = make_tagger("pfn").fit(X[:200], y[:200]), []
    # What grows with the jets is around the network, which would only take time here.
    monkeypatch.setattr(
        net.TaggerNet, "_evaluate_window", lambda _, __, jets: np.zeros((len(jets), 10), "f4")
    )
    for size in (100_000, 300_000):
        tracemalloc.start()
        scores = tagger.predict_proba(X[:size])
        peaks.append(tracemalloc.get_traced_memory()[1] - scores.nbytes)
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 16 * 200_000
