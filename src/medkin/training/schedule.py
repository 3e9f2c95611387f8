"""How long and how fast to train, whatever the size of the data and the number of devices."""

import math

from lightning import Trainer

REFERENCE_ITEMS = 1000
FEWEST_EPOCHS = 5
WARM_UP = 0.15
# From this fraction of a run on, the images are full-sized and the learning rate is low.
SETTLED = 0.75
# Networks halve their maps five times, so other sides leave padding that is computed for nothing.
STRIDE = 32


def scaled_epochs(epochs: int, items: int) -> int:
    """`epochs` holds for up to 1,000 training items. More need fewer passes."""
    return max(min(epochs, FEWEST_EPOCHS), round(epochs * min(1, math.sqrt(REFERENCE_ITEMS / items))))


def fraction_done(trainer: Trainer, epochs: float) -> float:
    """How much of the run is over after that many epochs, by whichever of its limits comes first."""
    return max(epochs / (trainer.max_epochs or -1), trainer.global_step / (trainer.max_steps or -1), 0)


def growing_side(size: int, start: float, done: float) -> int:
    """The training images' side once that fraction of the run is done. It grows evenly from `start` × `size`."""
    side = size * (start + (1 - start) * done / SETTLED)
    return size if side > size - STRIDE / 2 else min(size, STRIDE * max(2, round(side / STRIDE)))


def one_cycle(done: float) -> float:
    """The fraction of the peak learning rate at that point of the run: a straight rise, then a cosine fall."""
    if done < WARM_UP:
        return 0.04 + 0.96 * done / WARM_UP
    return (1 + math.cos(math.pi * min(1, (done - WARM_UP) / (1 - WARM_UP)))) / 2
