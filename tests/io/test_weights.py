"""The per-jet field ``weight`` is the default ``sample_weight``."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score

import skjet
from skjet._jets.per_jet import weights_of
from skjet.io import from_events, open_jets, read_jets
from skjet.metrics import make_auc_scorer, tagging_report
from skjet.plotting import RejectionCurveDisplay
from tests.helpers import tiny_tagger
from tests.io.writers import jetclass_columns, write_root

WEIGHT = np.random.default_rng(0).uniform(0.2, 3, 96)
USES = {
    "fit": lambda m, X, y, w: tiny_tagger().fit(X, y, net__sample_weight=w).decision_function(X),
    "score": lambda m, X, y, w: m.score(X, y, w),
    "scorer": lambda m, X, y, w: make_auc_scorer()(m, X, y, w),
    "report": lambda m, X, y, w: tagging_report(m, X, y, w).auc,
    "points": lambda m, X, y, w: (
        skjet.WorkingPointClassifier(FrozenEstimator(m), 0.4)
        .fit(X, y, w)
        .performance_["mistag"]["mistag_rate"]
    ),
    "plot": lambda m, X, y, w: (
        RejectionCurveDisplay.from_estimator(m, X, y, sample_weight=w).ax_.lines[0].get_ydata()[-5:]
    ),
}


@pytest.fixture(scope="module")
def path(X, tmp_path_factory):
    columns = jetclass_columns(X, "QCD") | {"weight": WEIGHT}
    return write_root(tmp_path_factory.mktemp("weights") / "a.root", columns)


@pytest.mark.parametrize("read", [read_jets, open_jets])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_weight_field_is_used_unless_others_are_passed(path, y, read, use):
    found, named = read(path, weight=None)[0], read(path)[0]
    model = tiny_tagger().fit(found, y)
    weighted, plain = use(model, found, y, WEIGHT), use(model, found, y, None)
    assert not np.allclose(weighted, plain)
    np.testing.assert_array_equal(use(model, named, y, None), weighted)
    np.testing.assert_allclose(use(model, named, y, np.ones(96)), plain)


def test_named_weights_follow_their_jets_into_folds(path, y):
    jets, rows = read_jets(path, weight="weight")[0], np.random.default_rng(0).permutation(96)
    train, test = rows[:60], rows[60:]
    scorer, plain = make_auc_scorer(), read_jets(path, weight=None)[0]
    (found,) = cross_val_score(tiny_tagger(), jets, y, cv=[(train, test)], scoring=scorer)
    model = tiny_tagger().fit(plain[train], y[train], net__sample_weight=WEIGHT[train])
    assert found == scorer(model, plain[test], y[test], WEIGHT[test])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Weights", {}),
        ("sample_weight", {}),
        ("JET_WEIGHT", {}),
        ("genWeight", {"weight": "genWeight"}),
        ("w", {"fields": {"weight": "w"}}),
    ],
)
def test_a_column_becomes_the_weight_by_its_name_or_by_choice(X, tmp_path, name, options):
    path = write_root(tmp_path / "a", jetclass_columns(X, "QCD") | {name: WEIGHT})
    assert read_jets(path, **options)[0].weight.tolist() == WEIGHT.tolist()
    assert weights_of(read_jets(path, weight=None, keep=name)[0], None) is None


@pytest.mark.parametrize("name", ["genWeight", "event_weight"])
def test_generator_weights_keep_their_name(X, tmp_path, name):
    jets, _ = read_jets(write_root(tmp_path / "a", jetclass_columns(X, "QCD") | {name: WEIGHT}))
    assert jets[name].tolist() == WEIGHT.tolist()
    assert weights_of(jets, None) is None


def test_saved_jets_keep_their_weights_and_events(X, tmp_path):
    events = {"part": ak.unflatten(X.constituents, 3), "weight": WEIGHT[:32], "met": np.ones(32)}
    jets = from_events(events)
    ak.to_parquet(jets, tmp_path / "nested")
    assert read_jets(tmp_path / "nested")[0].tolist() == jets.tolist()
    assert jets.weight.tolist() == WEIGHT[:32].repeat(3).tolist()
    columns = jetclass_columns(X, "QCD") | {"event_index": np.arange(96) // 3}
    found, _ = read_jets(write_root(tmp_path / "flat", columns))
    assert found.event_index.tolist() == jets.event_index.tolist()


def flat_columns(X):
    return {f"part_{name}": X.constituents[name] for name in ("px", "py", "pz", "E")}


FORMS = {
    "record": lambda X: ak.Array(
        {"constituents": X.constituents, "jet": ak.zip({"weight": WEIGHT})}
    ),
    "fatjet_weight": lambda X: ak.Array(flat_columns(X) | {"fatjet_weight": WEIGHT}),
    "jetWeight": lambda X: ak.Array(flat_columns(X) | {"jetWeight": WEIGHT}),
    "prefix of the jets": lambda X: ak.Array(
        {f"ak8_{name}": x for name, x in (flat_columns(X) | {"weight": WEIGHT}).items()}
    ),
    "lists of one": lambda X: ak.Array(flat_columns(X) | {"weight": ak.singletons(WEIGHT)}),
    "index": lambda X: pd.DataFrame(
        {name: x.tolist() for name, x in flat_columns(X).items()}, pd.Index(WEIGHT, name="weight")
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_weight_is_found_in_memory_as_in_a_file(X, tmp_path, form):
    jets, path = form(X), tmp_path / "a"
    jets.to_parquet(path) if isinstance(jets, pd.DataFrame) else ak.to_parquet(jets, path)
    for way in (jets, skjet.as_jets(jets), read_jets(path)[0], open_jets(path)[0]):
        np.testing.assert_array_equal(weights_of(way, None), WEIGHT)
    assert weights_of(read_jets(path, weight=None)[0], None) is None


def test_a_weight_that_zip_has_repeated_is_refused_in_every_form(X, tmp_path):
    for jets in (flat_columns(X), {name: X.constituents[name] for name in ("px", "py", "pz")}):
        jets = ak.zip(jets | {"weight": WEIGHT})
        for way in (jets, skjet.as_jets(jets)):
            with pytest.raises(ValueError, match="depth_limit=1"):
                weights_of(way, None)
            ak.to_parquet(way, tmp_path / "a")
            with pytest.raises(ValueError, match="depth_limit=1"):
                open_jets(tmp_path / "a")


def test_jets_in_files_cannot_be_given_a_weight_that_nothing_would_use(path):
    with pytest.raises(AttributeError, match="sample_weight"):
        open_jets(path)[0].weight = WEIGHT


def test_weights_of_both_jets_and_events_need_a_choice(X):
    jets = ak.unflatten(ak.Array({"constituents": X.constituents, "weight": WEIGHT}), 2)
    events = ak.Array({"jets": jets, "weight": np.ones(48)})
    with pytest.raises(ValueError, match="ambiguous"):
        from_events(events)
    np.testing.assert_array_equal(from_events(events, weight="jets.weight").weight, WEIGHT)
    assert weights_of(from_events(events, weight=None), None) is None


def test_atlas_columns_in_memory_have_their_training_weights():
    columns = {
        "fjet_clus_pt": np.ones((96, 2)),
        "weights": WEIGHT[::-1],
        "training_weights": WEIGHT,
    }
    np.testing.assert_array_equal(weights_of(columns, None), WEIGHT)
