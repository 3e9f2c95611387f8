"""Plain modules: backbones, fusions and the classifiers that are fitted on an embedding."""

from medkin.networks.denception import DenCeption
from medkin.networks.fixed_fusion import Concatenate, Standardise, WeightedSum
from medkin.networks.forest import Forest, Tree
from medkin.networks.gated_fusion import GatedFusion
from medkin.networks.pretrained import Pretrained
from medkin.networks.principal_axes import PrincipalAxes
from medkin.networks.rnn import DeepRNN
from medkin.networks.stacking import Stacking
from medkin.networks.stage_statistics import StageStatistics
from medkin.networks.svm import SVM

__all__ = [
    "SVM",
    "Concatenate",
    "DeepRNN",
    "DenCeption",
    "Forest",
    "GatedFusion",
    "Pretrained",
    "PrincipalAxes",
    "Stacking",
    "StageStatistics",
    "Standardise",
    "Tree",
    "WeightedSum",
]
