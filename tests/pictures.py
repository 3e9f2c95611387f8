"""Small pictures and files that several test modules write."""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter


def cloud(seed, side=64):
    """A picture with coarse and fine detail, unlike any other seed's."""
    random = np.random.default_rng(seed)
    values = 128 + 300 * gaussian_filter(random.normal(size=(side, side)), 2.5) + random.normal(0, 8, (side, side))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def stripes(kind, seed, size=40):
    """Noisy uint8 stripes, whose angle is the class."""
    random = np.random.default_rng([kind, seed])
    y, x = np.mgrid[:size, : size + 8]
    wave = np.sin((x, y, (x + y) / 1.4)[kind % 3] * random.uniform(0.6, 0.9) + random.uniform(0, 6))
    return (128 + 60 * wave + random.normal(0, 20, wave.shape)).clip(0, 255).astype(np.uint8)


def as_jpeg(image, quality=75):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def clouds(root, count, first=0):
    """Two class folders whose labels have nothing to do with the pictures."""
    for n in range(first, first + count):
        save(cloud(n), root / "ab"[n % 2] / f"{n:03}.png")
    return root
