"""Time MKSIFT beside OpenCV's SIFT, one thread each, and count their right matches across rotation and scale."""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from medkin.features import MKSIFT

KEYPOINTS = 128
COUNTS = {64: 256, 299: 40, 1024: 4}  # images timed at each size
ROUNDS = 5
MOVES = [(30, 1.0), (0, 0.5), (45, 0.7), (75, 1.4)]  # degrees and zoom


def load(folder, count, size):
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".png", ".jpg", ".jpeg"))
    chosen = paths[:: max(1, len(paths) // count)][:count]
    return np.stack([np.asarray(Image.open(path).convert("L").resize((size, size))) for path in chosen])


def opencv(pictures, contrast=0.04):
    sift = cv2.SIFT_create(KEYPOINTS, contrastThreshold=contrast)
    found = (sift.detectAndCompute(picture, None) for picture in pictures)
    return [(cv2.KeyPoint.convert(points), descriptors) for points, descriptors in found]


def opencv_at_our_contrast(pictures):
    return opencv(pictures, contrast=0.003)  # OpenCV divides it by the three levels of an octave.


def medkin(pictures):
    found = MKSIFT(KEYPOINTS).detect(torch.from_numpy(pictures)[:, None] / 255)
    rows = zip(found.positions.numpy(), found.descriptors.numpy(), found.lengths.tolist(), strict=True)
    return [(positions[:length], descriptors[:length]) for positions, descriptors, length in rows]


def milliseconds(detect, pictures):
    start = time.process_time()
    detect(pictures)
    return 1000 * (time.process_time() - start) / len(pictures)


def matches(detect, pictures, degrees, zoom):
    """Matches an image that pass Lowe's ratio test and land within 3 pixels, and their share of those that pass."""
    size = pictures.shape[1]
    move = cv2.getRotationMatrix2D((size / 2, size / 2), degrees, zoom)
    move[:, 2] += (zoom - 1) * size / 2
    moved = [cv2.warpAffine(each, move, [int(size * zoom)] * 2, borderMode=cv2.BORDER_REPLICATE) for each in pictures]
    errors = []
    for (before, first), (after, second) in zip(detect(pictures), detect(np.stack(moved)), strict=True):
        if len(before) and len(after) > 1:
            for best, next_best in cv2.BFMatcher().knnMatch(first, second, k=2):
                if best.distance < 0.8 * next_best.distance:
                    errors.append(np.linalg.norm(move @ [*before[best.queryIdx], 1] - after[best.trainIdx]))
    right = np.array(errors) < 3
    return f"{right.sum() / len(pictures):.0f} ({right.mean():.0%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of images, such as chest X-rays")
    folder = parser.parse_args().folder
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    sides = opencv, opencv_at_our_contrast, medkin

    print("| Pixels | OpenCV, ms an image | OpenCV at medkin's contrast | medkin | Ratios |\n|--:|--:|--:|--:|--:|")
    for size, count in COUNTS.items():
        pictures = load(folder, count, size)
        # The sides take turns and each keeps its best round, so that a busy spell favours none.
        stock, tuned, ours = np.min([[milliseconds(side, pictures) for side in sides] for _ in range(ROUNDS)], axis=0)
        print(f"| {size} | {stock:.2f} | {tuned:.2f} | {ours:.2f} | {stock / ours:.1f}×, {tuned / ours:.1f}× |")

    print("\n| Turn, zoom | OpenCV, right matches (precision) | OpenCV at medkin's contrast | medkin |")
    print("|---|--:|--:|--:|")
    pictures = load(folder, COUNTS[299], 299)
    for degrees, zoom in MOVES:
        print(f"| {degrees}°, {zoom} | {' | '.join(matches(side, pictures, degrees, zoom) for side in sides)} |")


if __name__ == "__main__":
    main()
