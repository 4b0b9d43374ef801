import numpy as np
import pytest
import torch
from scipy.special import rel_entr, softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import skjet
from skjet._training.data import Batch
from skjet._training.objective import Objective
from skjet.tasks import ClassificationTask, DistillationTask
from tests.helpers import tiny_tagger


@pytest.fixture(scope="module")
def teacher(sample):
    """Not a network, with three classes under other names."""
    X, y = sample
    labels = np.where(y, np.where(np.arange(len(y)) % 2, "top1", "top2"), "QCD")
    return make_pipeline(skjet.JetObservables(["girth"]), LogisticRegression(C=1e4)).fit(X, labels)


def test_the_loss():
    rng = np.random.default_rng(0)
    student, teacher, y, w = (
        rng.normal(size=(5, 3)),
        rng.normal(size=(5, 3)),
        np.arange(5) % 3,
        rng.random(5),
    )
    soft = 4 * rel_entr(softmax(teacher / 2, 1), softmax(student / 2, 1)).sum(1)
    hard = -np.log(softmax(student, 1)[np.arange(5), y])
    main = ClassificationTask.with_classes(np.arange(student.shape[1]))
    objective = Objective(main, {"soft": DistillationTask(weight=0.7, temperature=2)}, ())
    batch = Batch(None, np.arange(5), torch.tensor(w), {"soft": torch.tensor(teacher)})
    found = objective(torch.tensor(student), torch.tensor(y), batch)
    assert found.item() == pytest.approx(np.mean(w * (0.7 * soft + 0.3 * hard)))


def test_the_student_follows_the_teacher_rather_than_the_labels(sample, teacher, tmp_path):
    X, y = sample
    classes = {0: "QCD", 1: ["top1", "top2"]}
    model = skjet.DistilledClassifier(
        tiny_tagger(lr=0.02), teacher, teacher_classes=classes, teacher_weight=1
    )
    model = clone(model).fit(X[:2000], 1 - y[:2000])
    assert np.mean(model.predict(X[2000:]) == (teacher.predict_proba(X[2000:])[:, 0] < 0.5)) > 0.85
    skjet.save(model, tmp_path / "student")
    np.testing.assert_array_equal(
        skjet.load(tmp_path / "student").predict_proba(X[:9]), model.predict_proba(X[:9])
    )


def test_unknown_classes_and_an_unfitted_teacher_are_refused(X, y, teacher):
    with pytest.raises(ValueError, match="teacher_classes="):
        skjet.DistilledClassifier(tiny_tagger(), teacher).fit(X, y)
    with pytest.raises(ValueError, match="teacher is not fitted"):
        skjet.DistilledClassifier(tiny_tagger(), clone(teacher)).fit(X, y)
