"""Time each descriptor against scikit-image, SciPy or NumPy, with one thread on each side.

Usage: python benchmarks/descriptors.py GREY_FOLDER COLOUR_FOLDER [--sizes 64 299 1024] [--only GLCM LBP] [--plain]

`GLCM` and Otsu are timed as in a long job, with their compiled loops loaded; with `--plain`, as in a short one.
"""

import argparse
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage, stats
from scipy.cluster.vq import vq
from skimage import color, feature, filters, measure
from threadpoolctl import threadpool_limits

from medkin import features
from medkin.imaging import compiled
from medkin.imaging.otsu import brightest_class
from medkin.imaging.regions import MRFRegion, OtsuRegion

PIXELS = 2**20  # of one timed batch
SECONDS = 0.15  # how long each side goes on for in a round: the peer image by image, and medkin batch by batch
ROUNDS = 3
ANGLES, PROPERTIES = np.arange(4) * np.pi / 4, ("contrast", "correlation", "energy", "homogeneity")


def texture_vesselness(grey):
    grey = ndimage.median_filter(grey, 3)
    region = otsu_region(grey)
    matrix = feature.graycomatrix(grey * region, [1], [0], 256, normed=True)
    properties = ("homogeneity", "energy", "correlation", "dissimilarity", "entropy")
    values = [feature.graycoprops(matrix, name).item() for name in properties]
    for ridge in (filters.frangi, filters.sato, filters.meijering):
        inside = ridge(grey.astype("f4") / 255)[region]
        values += [inside.mean(), inside.std(), stats.skew(inside), stats.kurtosis(inside)]
        values += list(np.percentile(inside, [5, 10, 50, 90, 95]))
    return values


def ridge_map(ridge, grey):
    return ridge(grey.astype("f4") / 255)


def glcm(levels, grey):
    matrix = feature.graycomatrix(grey // (256 // levels), [1], ANGLES, levels, symmetric=True)
    return [feature.graycoprops(matrix, name).mean() for name in PROPERTIES]


def masked_glcm(grey):
    """Pixels outside take a 33rd level, whose row and column are dropped."""
    matrix = feature.graycomatrix(np.where(disc(len(grey)), grey // 8, 32), [1], ANGLES, 33, symmetric=True)
    return [feature.graycoprops(matrix[:32, :32], name).mean() for name in PROPERTIES]


@cache
def disc(size):
    """A mask of half the picture, made once for both sides."""
    steps = np.linspace(-1, 1, size)
    return np.hypot(steps[:, None], steps) < 0.8


def in_disc(descriptor, images):
    return descriptor(images, torch.from_numpy(disc(images.shape[2])).expand_as(images))


def lbp(grey):
    return np.bincount(feature.local_binary_pattern(grey, 8, 1, "nri_uniform").astype(int).ravel(), minlength=59)


def hog(grey):
    return feature.hog(grey, 9, (len(grey) // 4,) * 2, (2, 2))


def otsu_region(grey):
    return grey > filters.threshold_multiotsu(grey)[-1]


def masked_otsu_region(grey):
    mask = disc(len(grey))
    return (grey > filters.threshold_multiotsu(grey[mask])[-1]) & mask


def region_shape(grey):
    (region,) = measure.regionprops(otsu_region(grey).view("u1"))
    return region.centroid, region.area, region.perimeter, region.eccentricity


def colour_moments(rgb):
    values = []
    for channel in color.rgb2hsv(rgb).transpose(2, 0, 1):
        centred = channel - channel.mean()
        squares = centred * centred
        variance, third, fourth = squares.mean(), (squares * centred).mean(), (squares * squares).mean()
        values += [channel.mean(), variance, variance**0.5, np.cbrt(third), fourth**0.25, variance / (1 + variance)]
    return values


def hsv_histogram(rgb):
    hue, saturation, value = color.rgb2hsv(rgb).reshape(-1, 3).T
    hue = np.digitize(hue * 360, [20, 40, 75, 155, 190, 270, 295, 315]) % 8
    return np.bincount(4 * hue + 2 * (saturation > 0.5) + (value > 0.5), minlength=32)


def colour_clusters(palette, rgb):
    return np.bincount(vq(rgb.reshape(-1, 3).astype("f4"), palette, check_finite=False)[0], minlength=len(palette))


CLUSTERS = features.ColourClusters()
CASES = {  # name: the Pillow mode of the images, medkin, and the peer if there is one
    "TextureVesselness": ("L", features.TextureVesselness(), texture_vesselness),
    "frangi": ("L", features.frangi, partial(ridge_map, filters.frangi)),
    "GLCM(levels=256)": ("L", features.GLCM(256), partial(glcm, 256)),
    "GLCM": ("L", features.GLCM(), partial(glcm, 32)),
    "GLCM, masked": ("L", partial(in_disc, features.GLCM()), masked_glcm),
    "LBP": ("L", features.LBP(), lbp),
    "HOG": ("L", features.HOG(), hog),
    "RegionShape": ("L", features.RegionShape(), region_shape),
    "OtsuRegion": ("L", OtsuRegion(), otsu_region),
    "Otsu, masked": ("L", partial(in_disc, lambda grey, mask: brightest_class(grey, 3, mask)), masked_otsu_region),
    "ColourMoments": ("RGB", features.ColourMoments(), colour_moments),
    "HSVHistogram": ("RGB", features.HSVHistogram(), hsv_histogram),
    "ColourClusters": ("RGB", CLUSTERS, partial(colour_clusters, CLUSTERS.palette.numpy())),
    "Tamura": ("L", features.Tamura(), None),
    "PulseNMI": ("L", features.PulseNMI(), None),
    "MRFRegion": ("L", MRFRegion(), None),
}


def load(folder, mode, size):
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".png", ".jpg", ".jpeg"))
    count = max(1, PIXELS // size**2)
    chosen = paths[:: max(1, len(paths) // count)][:count]
    return np.stack([np.asarray(Image.open(path).convert(mode).resize((size, size))) for path in chosen])


def seconds_a_call(function, inputs):
    start, done = time.process_time(), 0
    while (spent := time.process_time() - start) < SECONDS:
        function(inputs[done % len(inputs)])
        done += 1
    return spent / done


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grey", type=Path, help="a folder of grey images, such as chest X-rays")
    parser.add_argument("colour", type=Path, help="a folder of colour images")
    parser.add_argument("--sizes", type=int, nargs="+", default=[64, 299, 1024])
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--plain", action="store_true", help="count with torch, as a short job does")
    options = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    compiled.PLAIN_PIXELS = float("inf") if options.plain else 0
    print("| Descriptor | Pixels | Peer, ms an image | medkin, ms an image | Ratio |\n|---|--:|--:|--:|--:|")
    for size in options.sizes:
        loaded = {"L": load(options.grey, "L", size), "RGB": load(options.colour, "RGB", size)}
        for name in options.only:
            mode, descriptor, peer = CASES[name]
            pictures = loaded[mode]
            images = (
                (torch.from_numpy(pictures).reshape(len(pictures), size, size, -1) / 255).movedim(3, 1).contiguous()
            )
            # The two sides take turns and each keeps its best round, so that a busy spell does not favour either.
            rounds = [
                (seconds_a_call(peer, pictures) if peer else 0, seconds_a_call(descriptor, [images]) / len(images))
                for _ in range(ROUNDS)
            ]
            theirs, ours = 1000 * np.min(rounds, axis=0)
            against, ratio = (f"{theirs:.3f}", f"{theirs / ours:.1f}×") if peer else ("none", "")
            print(f"| `{name}` | {size} | {against} | {ours:.3f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
