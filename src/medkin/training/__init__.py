"""All that is Lightning: the modules, the data module and the retrieval callback."""

from medkin.training.classifier import Classifier
from medkin.training.datamodule import DataModule
from medkin.training.methods import DeepRNNClassifier, DenCeptionClassifier, FusionClassifier
from medkin.training.retrieval_callback import RetrievalCallback

__all__ = [
    "Classifier",
    "DataModule",
    "DeepRNNClassifier",
    "DenCeptionClassifier",
    "FusionClassifier",
    "RetrievalCallback",
]
