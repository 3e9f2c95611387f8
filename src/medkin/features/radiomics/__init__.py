"""Radiomics of labelled regions, as the Image Biomarker Standardisation Initiative (IBSI) defines them."""

from medkin.features.radiomics.radiomics import Radiomics

__all__ = ["Radiomics"]
