"""Measures, exact search, rankings and their scores. Tensors or NumPy arrays in, tensors out."""

from medkin.retrieval.coverage import coverage
from medkin.retrieval.feedback import refined_top_k
from medkin.retrieval.inputs import Embedded
from medkin.retrieval.intervals import bootstrap
from medkin.retrieval.late_fusion import fit_blocks
from medkin.retrieval.limits import score_limits
from medkin.retrieval.measures import MEASURES
from medkin.retrieval.ranking import Block, Ranking
from medkin.retrieval.scores import by_class, precision_recall_curve, score_queries
from medkin.retrieval.search import similarity, top_k

__all__ = [
    "MEASURES",
    "Block",
    "Embedded",
    "Ranking",
    "bootstrap",
    "by_class",
    "coverage",
    "fit_blocks",
    "precision_recall_curve",
    "refined_top_k",
    "score_limits",
    "score_queries",
    "similarity",
    "top_k",
]
