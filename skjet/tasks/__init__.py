"""What a network learns: each task owns a target, a head, a loss and its outputs."""

from skjet.tasks._base import JetTask, ParticleTask, Task
from skjet.tasks._classification import ClassificationTask
from skjet.tasks._particle_labels import ParticleLabelTask
from skjet.tasks._penalties import DecorrelationTask, DistillationTask
from skjet.tasks._regression import RegressionTask
from skjet.tasks._vertices import VertexTask

__all__ = [
    "ClassificationTask",
    "DecorrelationTask",
    "DistillationTask",
    "JetTask",
    "ParticleLabelTask",
    "ParticleTask",
    "RegressionTask",
    "Task",
    "VertexTask",
]
