"""pyradiomics' features under medkin's names. `radiomics.py` runs this in the peer's own environment.

It reads a job as JSON: `channels` (names and files), `mask`, `labels`, and `settings` for pyradiomics. Shape is
computed once a label, and only the features that medkin has are turned on.
"""

import json
import logging
import re
import sys
import time

import radiomics
import SimpleITK as sitk
from radiomics.featureextractor import RadiomicsFeatureExtractor

NOT_IBSI = r"TotalEnergy|MCC|Maximum2D.*"
RENAMED = {
    **{"10Percentile": "Percentile_10", "90Percentile": "Percentile_90", "RootMeanSquared": "RootMeanSquare"},
    **{"MeshVolume": "Volume", "MeshSurface": "Area", "PixelSurface": "PixelArea"},
    **{"SurfaceVolumeRatio": "SurfaceToVolume", "PerimeterSurfaceRatio": "PerimeterToArea"},
    **{"Maximum3DDiameter": "MaximumDiameter", "MaximumProbability": "JointMaximum", "SumSquares": "JointVariance"},
    **{"JointEnergy": "AngularSecondMoment", "Imc1": "InformationCorrelation_1", "Imc2": "InformationCorrelation_2"},
    **{"Id": "InverseDifference", "Idn": "InverseDifferenceNormalised"},
    **{"Idm": "InverseDifferenceMoment", "Idmn": "InverseDifferenceMomentNormalised"},
    **{"LowGrayLevelRunEmphasis": "LowGreyLevelEmphasis", "HighGrayLevelRunEmphasis": "HighGreyLevelEmphasis"},
    **{"LowGrayLevelZoneEmphasis": "LowGreyLevelEmphasis", "HighGrayLevelZoneEmphasis": "HighGreyLevelEmphasis"},
    **{"RunVariance": "RunLengthVariance", "ZoneVariance": "ZoneSizeVariance"},
}
SPELLINGS = {"Gray": "Grey", "Normalized": "Normalised", "SizeZone": "ZoneSize", "lArea": "lZone", "eArea": "eZone"}


def our_name(family, name):
    name = RENAMED.get(name, name)
    for theirs, ours in SPELLINGS.items() if family.startswith("gl") else ():
        name = name.replace(theirs, ours)
    family = {"firstorder": "first_order", "shape2D": "shape"}.get(family, family)
    return family + re.sub("(?=[A-Z])", "_", name).lower()


def extractor(families, settings):
    made = RadiomicsFeatureExtractor(additionalInfo=False, minimumROIDimensions=1, **settings)
    made.disableAllFeatures()
    for family in families:
        deprecated = radiomics.getFeatureClasses()[family].getFeatureNames()
        names = [name for name, old in deprecated.items() if not old and not re.fullmatch(NOT_IBSI, name)]
        made.enableFeaturesByName(**{family: names})
    return made


def main(channels, mask, labels, settings):
    radiomics.setVerbosity(logging.ERROR)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    start = time.process_time()
    images = {name: sitk.ReadImage(path) for name, path in channels.items()}
    mask = sitk.ReadImage(mask, sitk.sitkUInt32)
    read = time.process_time()
    shape, rest = "shape" if mask.GetDimension() == 3 else "shape2D", ["firstorder", "glcm", "glrlm", "glszm"]
    extractors, features = [extractor([shape, *rest], settings), *[extractor(rest, settings)] * len(images)], {}
    for label in labels:
        for (channel, image), own in zip(images.items(), extractors, strict=False):
            for key, value in own.execute(image, mask, label).items():
                _, family, name = key.split("_")
                prefix = "" if family == shape else f"{channel.lower()}_"
                # The IBSI's kurtosis is 0 for a Gaussian.
                features[f"{prefix}label{label}_{our_name(family, name)}"] = float(value) - 3 * (name == "Kurtosis")
    return {"features": features, "reading": read - start, "computing": time.process_time() - read}


if __name__ == "__main__":
    json.dump(main(**json.load(sys.stdin)), sys.stdout)
