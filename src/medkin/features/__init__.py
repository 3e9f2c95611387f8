"""Handcrafted descriptors: batched modules from images (B, C, H, W) to named columns (B, F)."""

from medkin.features.colour_clusters import ColourClusters
from medkin.features.colour_moments import ColourMoments
from medkin.features.descriptor import Descriptor
from medkin.features.glcm import GLCM
from medkin.features.hog import HOG
from medkin.features.hsv_histogram import HSVHistogram
from medkin.features.lbp import LBP
from medkin.features.mksift import MKSIFT
from medkin.features.peaks import Peaks
from medkin.features.place import Place
from medkin.features.pulse_nmi import PulseNMI
from medkin.features.radiomics import Radiomics
from medkin.features.region_shape import RegionShape
from medkin.features.ridges import frangi, meijering, sato
from medkin.features.tamura import Tamura
from medkin.features.texture_vesselness import TextureVesselness

__all__ = [
    "GLCM",
    "HOG",
    "LBP",
    "MKSIFT",
    "ColourClusters",
    "ColourMoments",
    "Descriptor",
    "HSVHistogram",
    "Peaks",
    "Place",
    "PulseNMI",
    "Radiomics",
    "RegionShape",
    "Tamura",
    "TextureVesselness",
    "frangi",
    "meijering",
    "sato",
]
