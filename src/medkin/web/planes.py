"""A slice's values as the page receives them, so that it can change the window by itself."""

import json
import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from medkin.web.study import Study

LONGEST_SIDE = 4096
# The browser holds all of an upload's slices, which shrink to fit in this many values.
MOST_VALUES = 100_000_000


def true_size(study: Study, longest: float) -> tuple[int, int]:
    """The width and height at which its pixels are square, and no side is past `longest`."""
    height, width = study.greys.shape[2:]
    aspect = study.aspect if 0 < study.aspect < math.inf else 1
    across, down = width * max(aspect, 1), height / min(aspect, 1)
    shrink = min(1, longest / max(across, down))
    return max(1, round(across * shrink)), max(1, round(down * shrink))


def resized(plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if plane.shape[::-1] == size:
        return plane
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)).round()


def packet(study: Study, position: int, longest: float = LONGEST_SIDE) -> bytes:
    """The length of a JSON header in 4 bytes, the header, then uint16 (C, H, W), all little-endian."""
    codes, scales = study.values()
    size = true_size(study, longest)
    about = {
        "width": size[0],
        "height": size[1],
        "colour": study.colour,
        "slice": study.slices[position],
        "scales": [scale._asdict() for scale in scales],
    }
    header = json.dumps(about).encode()
    header += b" " * (len(header) % 2)  # A browser reads 16-bit values only from even places.
    planes = (resized(plane, size).astype("<u2").tobytes() for plane in codes[position])
    return b"".join([len(header).to_bytes(4, "little"), header, *planes])


def all_packets(study: Study) -> Iterator[bytes]:
    count, channels = study.greys.shape[:2]
    width, height = true_size(study, LONGEST_SIDE)
    longest = max(width, height) * min(1, math.sqrt(MOST_VALUES / (count * channels * width * height)))
    return (packet(study, position, longest) for position in range(count))
