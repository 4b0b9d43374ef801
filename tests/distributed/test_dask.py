import awkward as ak
import joblib
import numpy as np
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

from skjet.io import open_jets, score_files
from tests.helpers import tiny_tagger


def test_searches_and_scoring_on_a_cluster_give_the_local_results(X, y, tmp_path):
    for i in range(3):
        table = ak.Array({"constituents": X.constituents, "label": y})[32 * i : 32 * (i + 1)]
        ak.to_parquet(table, tmp_path / f"{i}.parquet")
    files, _ = open_jets(tmp_path / "*.parquet", buffer_size=32)
    search = GridSearchCV(
        tiny_tagger(), {"net__k": [2, 4]}, scoring="neg_log_loss", cv=2, n_jobs=-1
    )
    with joblib.parallel_config(backend="sequential"):
        expected = [search.fit(jets, y).cv_results_["mean_test_score"] for jets in (X, files)]
    # Two threads in a worker, which must not disturb each other's random state.
    options = {"threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            found = [search.fit(jets, y).cv_results_["mean_test_score"] for jets in (X, files)]
            outputs = score_files(
                search, tmp_path / "*.parquet", tmp_path / "out", suffix=".parquet", n_jobs=-1
            )
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 3
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    scores = np.concatenate([ak.from_parquet(path).score_1.to_numpy() for path in outputs])
    np.testing.assert_allclose(scores, search.predict_proba(X)[:, 1], atol=1e-5)
