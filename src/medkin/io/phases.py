"""Sort the slices of one series or file into stacks: one for each plane, and each phase, echo or contrast."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from statistics import median_low
from typing import Any

import numpy as np

from medkin.io.dicom_tags import Tags, numbers
from medkin.io.planes import SAME_PLACE_MM, Plane, heights_of, is_even, parallel_groups

# Given slices, a digest of each one's pixels, or None where they cannot be read.
Digests = Callable[[list[int]], Iterable[str | None]]

# What may tell apart the slices at one place, the surest first.
CONTRASTS = (
    *("FrameType", "ImageType", "EchoNumbers", "EchoTime", "InversionTime", "DiffusionBValue"),
    *("DiffusionGradientOrientation", "SequenceName", "ConvolutionKernel", "TemporalPositionIdentifier"),
    *("AcquisitionNumber", "AcquisitionTime", "TriggerTime", "RescaleIntercept"),
)
IN_TURN = ("AcquisitionTime", "TriggerTime", "InstanceNumber")


def grouped[T](members: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return groups


def find_stacks(
    tags: Sequence[Tags], planes: Sequence[Plane | None], digests: Digests | None = None
) -> tuple[list[list[int]], set[int]]:
    """The stacks of two or more slices, each in order of height, and, given `digests`, the slices that are repeats.

    The stacks' order depends on the tags alone, and not on the order given.
    """
    placed = {index: plane for index, plane in enumerate(planes) if plane}
    stacks: list[list[int]] = []
    repeats: set[int] = set()
    for _, alike in sorted(grouped(placed, lambda i: (tags[i].Rows, tags[i].Columns, tags[i].SamplesPerPixel)).items()):
        alike.sort(key=lambda i: placed[i].steps)
        for group in parallel_groups([placed[i] for i in alike]):
            if len(group) > 1:
                slices = _Slices(tags, {alike[i]: placed[alike[i]] for i in group})
                if slices.places[slices.rising[-1]]:  # Slices that all lie at one place are no volume.
                    repeats |= slices.repeats(digests) if digests else set()
                    stacks += slices.split([i for i in slices.rising if i not in repeats])
    return [stack for stack in stacks if len(stack) > 1], repeats


@lru_cache(4096)
def _value(text: str) -> tuple[tuple[float, ...], str]:
    """Numbers compare as numbers, however they are written."""
    return (values := numbers(text)), "" if values else text


class _Slices:
    """Parallel slices of one size. Those at one height share a place."""

    def __init__(self, tags: Sequence[Tags], planes: dict[int, Plane]) -> None:
        heights = heights_of(list(planes.values()))
        order = np.argsort(heights, kind="stable")
        places = np.cumsum(np.diff(heights[order]) > SAME_PLACE_MM)
        self.tags = tags
        self.rising: list[int] = np.array(list(planes))[order].tolist()
        self.heights = dict(zip(planes, heights.tolist(), strict=True))
        self.places = dict(zip(self.rising, [0, *places.tolist()], strict=True))

    def repeats(self, digests: Digests) -> set[int]:
        """Slices with the place, contrast and pixels of an earlier one. UIDs say nothing, as exports rewrite them."""
        if self._depth(self.rising) == 1:
            return set()
        alike = grouped(self._in_turn(self.rising), lambda i: (self.places[i], *self._contrast(i))).values()
        suspects = [i for own in alike if len(own) > 1 for i in own]
        digest = dict(zip(suspects, digests(suspects), strict=True))
        pictures = [grouped(own, lambda i: digest.get(i) or i).values() for own in alike]
        # Where no tag tells the phases apart, their blank slices are equal without being repeats.
        phases = median_low(map(len, pictures))
        return {i for own in pictures if sum(map(len, own)) > phases for copies in own for i in copies[1:]}

    def split(self, members: list[int]) -> Iterator[list[int]]:
        """By the first tag that parts them into stacks, or else by each one's turn at its place."""
        depth = self._depth(members)
        if depth == 1 and (len(members) < 3 or self._is_even(members)):
            yield members
            return
        for keyword in CONTRASTS:
            parts = [part for _, part in sorted(self._by(keyword, members).items())]
            # A tag that changes from slice to slice makes more stacks than there are slices at any one place.
            if len(parts) > 1 and (sum(map(self._depth, parts)) == depth or self._are_interleaved(parts, members)):
                for part in parts:
                    yield from self.split(part)
                return
        at_places = grouped(members, self.places.get).values()
        turns = {i: turn for own in at_places for turn, i in enumerate(self._in_turn(own))}
        yield from (part for _, part in sorted(grouped(members, turns.get).items()))

    def _by(self, keyword: str, members: list[int]) -> dict[Any, list[int]]:
        return grouped(members, lambda i: _value(getattr(self.tags[i], keyword)))

    def _in_turn(self, members: list[int]) -> list[int]:
        def turn(i: int) -> tuple:
            return [_value(getattr(self.tags[i], keyword)) for keyword in IN_TURN], self.tags[i].SOPInstanceUID, i

        return sorted(members, key=turn)

    def _contrast(self, index: int) -> Iterator[Any]:
        # An export may turn ORIGINAL\PRIMARY into DERIVED\SECONDARY.
        tags = self.tags[index]._replace(ImageType="\\".join(self.tags[index].ImageType.split("\\")[2:]))
        return (_value(getattr(tags, keyword)) for keyword in CONTRASTS)

    def _depth(self, members: list[int]) -> int:
        """The most slices at one place."""
        return max(Counter(map(self.places.get, members)).values())

    def _is_even(self, members: list[int]) -> bool:
        return is_even(np.array([self.heights[i] for i in members]))

    def _are_interleaved(self, parts: list[list[int]], members: list[int]) -> bool:
        """Phases need not cover the same places, but each is evenly spaced, and they overlap."""
        *spans, whole = (self.heights[own[-1]] - self.heights[own[0]] for own in (*parts, members))
        return sum(spans) > whole + SAME_PLACE_MM and all(len(part) > 2 and self._is_even(part) for part in parts)
