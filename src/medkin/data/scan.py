"""Find the sources under a root."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from medkin.errors import UserError
from medkin.imaging.formats import RASTER_SUFFIXES
from medkin.imaging.source import Source


@dataclass
class Scan:
    sources: list[Source] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)
    unreadable: dict[str, str] = field(default_factory=dict)


def scan(root: Path, mask_pattern: str | None = None) -> Scan:
    root, found = Path(os.path.abspath(root)), Scan()
    if not root.exists():
        raise UserError(f"{root} does not exist; check the path.")
    if root.is_file():
        return Scan([Source(root.name, "picture", root, ((root,),))])
    for top, _, names in os.walk(root):
        folder = Path(top)
        parts = folder.relative_to(root).parts
        files = tuple(
            tuple(folder / n for n in names if re.search(rf"[-_]({m})\.nii(\.gz)?$", n))
            for m in ("t1|t1n", "t1ce|t1c", "t2|t2w", "flair|t2f", "seg")
        )
        if any(files):
            grade = folder.parent.name if folder.parent.name in ("HGG", "LGG") else None
            patient, seg = re.sub(r"(-\d{5})-\d{3}$", r"\1", folder.name), next(iter(files[4]), None)
            found.sources.append(Source(folder.name, "brats", folder, files[:4], seg, label=grade, patient=patient))
            continue
        split = parts[0] if parts and parts[0] in ("train", "val", "test") else None
        label = next(iter(parts[bool(split) :]), None)
        for name in names:
            if name.lower().endswith(RASTER_SUFFIXES):
                path, id = folder / name, "/".join((*parts, name))
                found.sources.append(Source(id, "picture", path, ((path,),), label=label, split=split))
    if not found.sources:
        raise UserError(f"{root} holds no images; check the path.")
    found.sources.sort(key=lambda source: source.id)
    return found
