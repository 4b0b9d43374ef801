"""Record a model file and its outputs for each model that has none of today's version yet."""

import numpy as np

import skjet
from skjet._fitted.reading import FORMAT_VERSION
from skjet.tasks import ParticleLabelTask, RegressionTask, VertexTask
from tests.classifiers.taggers import TAGGERS, make_regressor, make_tagger
from tests.helpers import with_extras
from tests.meta.wrappers import WRAPPERS, make_wrapper
from tests.storage.test_model_file import DATA, probe_jets, recorded_outputs


def with_everything(X, y):
    """A regressor with tasks on two collections, fine-tuned with an added feature."""
    source = make_tagger("particlenet")
    vertices = skjet.JetConstituentFeaturizer(["kin", ("x", "pt / E")], 4, collection="sv")
    source.steps.insert(0, ("vertices", vertices))
    tasks = {
        "size": RegressionTask("size", head=4),
        "charge": ParticleLabelTask("sign", head=4),
        "groups": VertexTask("group", head=4),
    }
    model = make_regressor("particlenet", tasks=tasks, quantiles=(0.2, 0.8))
    model.steps.insert(0, ("vertices", vertices))
    model.set_params(features__features=["kin", "charge"], net__pretrained=source.fit(X, y))
    return model.fit(X, skjet.jet_variable(X, "mass"))


if __name__ == "__main__":
    X, y = skjet.datasets.load_top_sample(return_X_y=True)
    X, y, folder = X[:500], y[:500], DATA / f"format_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name in (*TAGGERS, *WRAPPERS, "everything", "observables"):
        if not (folder / f"{name}.skjet").exists():
            if name in TAGGERS:
                model = make_tagger(name, max_epochs=2).fit(X, y)
            elif name == "observables":
                model = make_tagger("pfn", max_epochs=2)
                model.steps.insert(0, ("observables", skjet.JetObservableEncoder()))
                model.fit(X, y)
            elif name in WRAPPERS:
                model = make_wrapper(name, X, y).fit(X, y)
            else:
                model = with_everything(with_extras(X), y)
            skjet.save(model, folder / f"{name}.skjet")
            np.savetxt(folder / f"{name}.txt", recorded_outputs(model, probe_jets(X)), "%.7f")
