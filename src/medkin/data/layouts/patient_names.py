"""The names of folders and files that tell of patients, visits or the parts of a download, and so are no classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from medkin.data.layouts.folders import Folders, split_of
from medkin.errors import UserError

EXAMPLE = r"such as '-(\d+)-' for DRUSEN-1083159-1.jpeg"
# This many numbered folders are ids if their numbers are long, and that many whatever their numbers.
FEWEST_IDS, MANY_IDS = 3, 50
MOST_CODES = 9
# After one of these words fewer are enough, but more than the ten buckets of an archive, such as p10 to p19.
PERSON_WORDS, MANY_PERSONS = ("p", "pt", "person", "id"), 11

_CLASS_WORD = r"(?:class|grade|stage|level|type|label|score|category|group|cluster|dose|gleason|[a-z]+-?rads)"
_PLAIN = re.compile(
    rf"^sub-(?!{_CLASS_WORD})(?:[a-z]*\d[a-z0-9]*|[a-z]+(?=_(?:[a-z]+-|T[12]w|dwi|bold)))"
    r"|^(?:(?:case|pat|subj)[ _-]?\d|sub_?\d\d)\d*"
    r"|(?<![a-z0-9])(?:patient|subject|participant)[ _-]?(?:id[ _-]?)?\d+",
    re.I,
)
# Cameras name their files like this too, so only a folder counts.
_PLAIN_FOLDER = re.compile(r"p\d{5,}", re.I)
_NUMBERED_CLASS = re.compile(rf"(?:.*[ _-]|sub)?{_CLASS_WORD}[ _-]?\d+[a-z]?", re.I)
_SHARD = re.compile(
    r"(?:(.*?)[ _.-])?(?:images?|imgs?|part|subset|set|fold|split|batch|shard|chunk|disk)"
    r"[ _.-]?\d+(?:[ _-]?of[ _-]?\d+)?",
    re.I,
)
_VISIT = re.compile(
    r"ses-.+|(?:ses|session|visit|study|series|scan|exam|slide|vol|volume)[ _-]?\d.*|\d+(?:\.\d+){4,}", re.I
)
_DATE = re.compile(r"(?:(?:19|20)\d\d([._-]?)[01]\d\1[0-3]\d|\d\d[._-]\d\d[._-](?:19|20)\d\d)(?:\D.*)?")
_YEAR = re.compile(r"19[89]\d|20[0-3]\d")
_HASH = re.compile(r"[0-9a-f-]{16,}", re.I)
_CODE = re.compile(rf"(?!(?:{'|'.join(PERSON_WORDS)})[ _-]?\d)[a-z]{{0,3}}[ _-]?[1-9]\d{{2,3}}(?:\.\d)?", re.I)
_SERIES_WORD = re.compile(
    r"(?<![a-z])(?:ct|cta|mri?|pet|pt|us|cr|dx|mg|x-?rays?|oct|anat|func|dwi|dti|adc|perf|swi|stir|cine|bold"
    r"|ax|axial|sag|sagittal|cor|coronal|frontal|lateral|ap|pa|cc|mlo|left|right|l|r|od|os|ed|es|sax?|lax?"
    r"|pre|post|before|after|baseline|follow-?up|contrast|arterial|venous|portal|delayed|native"
    r"|head|brain|neck|chest|thorax|lung|abdomen|pelvis|spine|knee"
    r"|raw|original|processed|cropped|rois?|images?|scans?|series|study|slices|frames|patches|tiles|png|jpe?g|nifti)"
    r"(?![a-z])",
    re.I,
)


def patient_expression(pattern: str) -> re.Pattern[str]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(
            f"--data.patient_pattern {pattern} is not a regular expression ({error}). Give one {EXAMPLE}."
        ) from error
    if not expression.groups:
        raise UserError(f"--data.patient_pattern {pattern} has no group. Put the patient in brackets, {EXAMPLE}.")
    return expression


def plain_patient(name: str, is_folder: bool = False) -> str | None:
    """The part of a name that says it is a patient, such as `patient001` of `patient001_frame01`."""
    match = _PLAIN.search(name) or (is_folder and _PLAIN_FOLDER.fullmatch(name))
    return match[0] if match else None


def is_date(name: str) -> bool:
    return bool(_DATE.fullmatch(name) or _YEAR.fullmatch(name))


def is_hash(name: str) -> bool:
    return bool(_HASH.fullmatch(name))


def first_word(name: str) -> str:
    """In lower case, or empty if it has no letters."""
    return "".join(re.findall(r"[^\W\d_]+", name)[:1]).casefold()


def is_visit(name: str) -> bool:
    """Whether it is a session, a study, a date or a UID."""
    return bool(_VISIT.fullmatch(name) or _DATE.fullmatch(name))


def is_numbered_class(name: str) -> bool:
    return bool(_NUMBERED_CLASS.fullmatch(name))


def is_series_name(name: str) -> bool:
    return bool(_SERIES_WORD.search(name))


def without_shard(name: str) -> str:
    """What a folder of one part of a download is a part of: `covid` for `covid_part2`, and nothing for `fold1`."""
    return (match[1] or "") if (match := _SHARD.fullmatch(name)) else name


def are_round(names: Collection[str]) -> bool:
    """Whether all are multiples of ten or of eight, as magnifications, doses and the corners of tiles are."""
    numbers = [int(digits[-3:]) for name in names for digits in re.findall(r"\d+", name)]
    return bool(numbers) and any(all(number % step == 0 for number in numbers) for step in (8, 10))


def id_folders(places: Mapping[Folders, Collection[str]], classes: Collection[str]) -> list[set[tuple[int, str]]]:
    """Families of folders, by depth and name, that are alike but for an id, such as LIDC-IDRI-0001 and LIDC-IDRI-0002.

    Args:
        places: With the patients that each plainly holds.
        classes: Names in lower case that are known to be classes.
    """
    held: dict[tuple[int, str], set[str]] = defaultdict(set)
    splits: dict[tuple[int, str], set[str | None]] = defaultdict(set)
    for place, patients in places.items():
        split = split_of(place)
        for folder in enumerate(place):
            splits[folder].add(split)
            held[folder].update(patients)
    families = defaultdict(list)
    for depth, name in splits:
        is_other = is_visit(name) or is_numbered_class(name) or without_shard(name) != name or split_of((name,))
        if re.search(r"\d", name) and not is_other:
            families[depth, "#" if is_hash(name) else first_word(name)].append(name)

    def is_class(depth: int, name: str) -> bool:
        """A class has several patients and is in every split."""
        return len(held[depth, name]) > 1 or len(splits[depth, name] - {None}) > 1 or name.casefold() in classes

    return [
        {(depth, name) for name in names}
        for (depth, word), names in families.items()
        if _are_ids(names, word) and 2 * sum(is_class(depth, name) for name in names) <= len(names)
    ]


def are_codes(names: Collection[str]) -> bool:
    """Whether they are few and short, as C340 is. Serial numbers are padded with zeros."""
    return len(names) <= MOST_CODES and 2 * sum(bool(_CODE.fullmatch(name)) for name in names) > len(names)


def _are_ids(names: list[str], word: str) -> bool:
    if len(names) < FEWEST_IDS or are_round(names) or all(map(is_date, names)):
        return False
    long = [name for name in names if re.search(r"\d{3}", name) or is_hash(name)]
    return len(names) >= (MANY_PERSONS if word in PERSON_WORDS else MANY_IDS) or 2 * len(long) > len(names)


def are_classes_under_patients(names: Collection[str]) -> bool:
    """Whether all the folders at one depth below the patients are classes, and not their studies or series."""
    if all(name.isdecimal() for name in names):  # Studies and series count from 1.
        return 2 <= len(names) <= 10 and "0" in names
    words = [name for name in names if not is_numbered_class(name)]
    is_other = (re.search(r"\d", name) or is_visit(name) or is_series_name(name) for name in words)
    return 2 <= len(names) <= 20 and not any(is_other)
