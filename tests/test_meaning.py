"""After any ordinary handling of jets, a result is the same as before or an error."""

import io
import pickle

import awkward as ak
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.utils import _safe_indexing

import skjet
from skjet.io import from_events, to_events, write_scores
from skjet.metrics import make_auc_scorer
from tests.helpers import tiny_tagger

COUNTS = [0, 2, 1, 3, 0, 2] * 6 + [0]
N = sum(COUNTS)
WEIGHT = np.random.default_rng(0).lognormal(0, 1, N)


@pytest.fixture(scope="module")
def jets(X):
    X = from_events(ak.unflatten(X.constituents[:N, :12], COUNTS))
    X["weight"] = WEIGHT
    for name in ("px", "py", "pz"):
        X[f"jet_{name}"] = 1.2 * ak.sum(X.constituents[name], axis=1)
    return X


@pytest.fixture(scope="module")
def tagger(jets, y):
    return tiny_tagger().set_params(features__max_particles=8).fit(jets, y[:N])


def array(X):
    return X if isinstance(X, ak.Array) else skjet.as_jets(X)


def through_parquet(X, **options):
    ak.to_parquet(array(X), "memory://meaning.parquet", **options)
    return ak.from_parquet("memory://meaning.parquet")


def as_frame(X):
    return ak.to_arrow_table(array(X), extensionarray=False).to_pandas()


def rejoined(X, change=lambda half: half):
    X = array(X)
    return ak.concatenate([X[: len(X) // 2], change(X[len(X) // 2 :])])


def by_name(X):
    """As a user who knows them lists them. ``fields`` would show only what all the jets have."""
    return {name: array(X)[name] for name in sorted({*array(X).fields, "weight", "jet_px"})}


def zipped(X, **options):
    return ak.zip(by_name(X), **options)


def without(name):
    return lambda X: X[[field for field in X.fields if field != name]]


#: These lose nothing, so an error would be a fault too.
HARMLESS = {
    "fields": lambda X: array(X)[list(by_name(X))],
    "zip": lambda X: zipped(X, depth_limit=1),
    "dict": by_name,
    "list": lambda X: list(array(X)),
    "pack": lambda X: ak.to_packed(array(X)),
    "pickle": lambda X: pickle.loads(pickle.dumps(array(X))),
    "parquet": through_parquet,
    "concatenate": rejoined,
    "concatenate unnamed": lambda X: rejoined(X, lambda half: half[list(by_name(half))]),
    "new field": lambda X: ak.with_field(array(X), 1.0, "spare"),
    "mask": lambda X: ak.mask(array(X), np.ones(len(array(X)), bool)),
    "as_jets": skjet.as_jets,
}
LOSSY = {
    "broadcasting zip": zipped,
    "plain parquet": lambda X: through_parquet(X, extensionarray=False),
    "pandas": as_frame,
    "pandas parquet": lambda X: pd.read_parquet(io.BytesIO(as_frame(X).to_parquet())),
    "python": lambda X: array(X).tolist(),
    "no attrs": lambda X: ak.Array(array(X).layout),
    "no parameters": lambda X: ak.without_parameters(array(X)),
    "half unweighted": lambda X: rejoined(X, without("weight")),
    "half without axis": lambda X: rejoined(X, without("jet_px")),
    "pandas half unweighted": lambda X: pd.concat(
        [as_frame(X)[:5], as_frame(X)[5:].drop(columns="weight")]
    ),
    "list half unweighted": lambda X: [*array(X)[:5], *without("weight")(array(X)[5:])],
}
SELECTIONS = {
    "reverse": lambda n: np.arange(n)[::-1],
    "most": lambda n: np.flatnonzero(np.arange(n) % 7),
    "shuffle": lambda n: np.random.default_rng(n).permutation(n),
}


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*HARMLESS, *LOSSY, *SELECTIONS]), max_size=4), st.booleans())
def test_any_handling_gives_the_same_result_or_an_error(jets, tagger, y, steps, featurized):
    expected, rows = tagger.decision_function(jets), np.arange(N)
    X, model = (tagger[0].transform(jets), tagger[-1]) if featurized else (jets, tagger)
    may_fail = bool(LOSSY.keys() & steps)
    try:
        for step in steps:
            if step in SELECTIONS:
                chosen = SELECTIONS[step](len(rows))
                X, rows = _safe_indexing(array(X) if type(X) is dict else X, chosen), rows[chosen]
            else:
                X = (HARMLESS | LOSSY)[step](X)
    except (ValueError, LookupError, NotImplementedError):  # Arrow cannot hold a union
        assert may_fail or "concatenate unnamed" in steps
        return
    places = np.full(N, -1)
    places[rows] = rows
    auc = roc_auc_score(y[rows], expected[rows], sample_weight=WEIGHT[rows])
    results = [
        (lambda: model.decision_function(X), expected[rows], may_fail),
        (lambda: make_auc_scorer()(model, X, y[rows]), auc, may_fail),
        (lambda: skjet.jet_variable(X, "mass"), skjet.jet_variable(jets, "mass")[rows], may_fail),
        # Only attrs know the events whose jets were all selected away.
        (
            lambda: ak.fill_none(ak.flatten(to_events(X, rows)), -1),
            places,
            may_fail or {"dict", "most"} <= set(steps),
        ),
    ]
    for compute, value, may_fail in results:
        try:
            np.testing.assert_allclose(compute(), value, atol=1e-5)
        except ValueError:
            assert may_fail


@pytest.mark.parametrize("form", ["fields", "zip", "parquet", "list"])
def test_folds_are_trained_and_scored_with_the_weights(jets, y, form):
    train, test, plain = np.arange(30), np.arange(30, N), without("weight")(jets)
    model = tiny_tagger().fit(plain[train], y[train], net__sample_weight=WEIGHT[train])
    score = model.decision_function(plain[test])
    options = {"cv": [(train, test)], "scoring": make_auc_scorer(), "error_score": "raise"}
    (found,) = cross_val_score(tiny_tagger(), HARMLESS[form](jets), y[:N], **options)
    assert found == pytest.approx(roc_auc_score(y[test], score, sample_weight=WEIGHT[test]))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("half unweighted", "Only some of the jets have the fields .'weight'"),
        ("half without axis", "Only some of the jets have the fields .'jet_px'"),
        ("broadcasting zip", "depth_limit=1"),
    ],
)
def test_errors_name_the_cause(jets, tagger, y, step, message):
    with pytest.raises(ValueError, match=message):
        make_auc_scorer()(tagger, LOSSY[step](jets), y[:N])


def test_weights_that_were_zipped_onto_the_particles_are_refused(X, y):
    zipped = ak.zip({name: X.constituents[name] for name in ("px", "py", "pz")} | {"weight": 1 + y})
    with pytest.raises(ValueError, match="depth_limit=1"):
        tiny_tagger().fit(zipped, y)


def test_a_splitters_list_keeps_its_events(jets, tmp_path):
    _, some = train_test_split(jets[jets.fields], random_state=0)
    assert isinstance(some, list)
    write_scores(tmp_path / "s.parquet", some, {"score": np.ones(len(some))})
    assert ak.num(ak.from_parquet(tmp_path / "s.parquet").score).tolist() == COUNTS


def test_jets_of_different_events_cannot_be_put_back_together(X, jets):
    others = from_events(ak.unflatten(X.constituents[N : 2 * N], COUNTS))
    both = ak.concatenate([jets[others.fields][:4], others[others.fields][4:]])
    with pytest.raises(ValueError, match="no longer know"):
        to_events(both, np.arange(N))
