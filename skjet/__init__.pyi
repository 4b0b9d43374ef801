from . import classifiers as classifiers
from . import datasets as datasets
from . import io as io
from . import metrics as metrics
from . import preprocessing as preprocessing
from . import pretrained as pretrained
from ._jets import as_jets as as_jets
from ._model_file import load as load
from ._model_file import save as save
from ._training.net import StopTraining as StopTraining
from .classifiers import EFNClassifier as EFNClassifier
from .classifiers import LGATrSlimClassifier as LGATrSlimClassifier
from .classifiers import LorentzNetClassifier as LorentzNetClassifier
from .classifiers import ParTClassifier as ParTClassifier
from .classifiers import ParticleNetClassifier as ParticleNetClassifier
from .classifiers import ParticleNetLiteClassifier as ParticleNetLiteClassifier
from .classifiers import PCNNClassifier as PCNNClassifier
from .classifiers import PFNClassifier as PFNClassifier
from .classifiers import ResNeXtClassifier as ResNeXtClassifier
from .preprocessing import JetConstituentFeaturizer as JetConstituentFeaturizer
from .preprocessing import JetImager as JetImager
from .preprocessing import JetObservables as JetObservables
from .preprocessing import PairwiseInteractionEncoder as PairwiseInteractionEncoder

__version__: str
