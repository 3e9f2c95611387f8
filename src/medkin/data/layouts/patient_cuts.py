"""Where a patient's name ends in that of a folder or file: before any visit or counter, and after any site or year."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from medkin.data.layouts.patient_names import are_round, first_word, is_date, is_hash

# Fewer patients than this cannot fill the splits.
FEWEST_PATIENTS = 4

_NUMBERED = re.compile(r".*?\d[^ _.-]*")
# A project, a site and a participant, any of which may lack digits.
_BARCODE = re.compile(r"[A-Z]+-\w\w-\w{4}\b")
_SITE = re.compile(r"(?<!\d)(?:19[89]\d|20[0-3]\d|\d\d?)$")
_SERIAL = re.compile(r"[ _-][a-z]?(?!\d\d[01]\d[0-3]\d(?!\d))(\d{3,})[a-z]{0,2}(?![^ _.-])", re.I)


class Cut(NamedTuple):
    """A name in two. An `id` is a folder that no word marks as a patient's."""

    patient: str
    rest: str
    kind: Literal["id", "folder", "file"]

    def longer(self) -> Cut:
        """With the next numbered part, if there is one."""
        more = match[0] if (match := _NUMBERED.match(self.rest)) else ""
        return Cut(self.patient + more, self.rest[len(more) :], self.kind)

    def onward(self) -> Iterator[Cut]:
        yield self
        if (longer := self.longer()) != self:
            yield from longer.onward()


def spelling(patient: str) -> str:
    return re.sub(r"(?<=\D)[ _-]", "", patient.casefold())


def id_cut(folder: str) -> Cut:
    match = None if is_hash(folder) else _BARCODE.match(folder) or _NUMBERED.match(folder)
    end = match.end() if match else len(folder)
    return Cut(folder[:end], folder[end:], "id")


def known_cut(cut: Cut, known: Collection[str]) -> Cut | None:
    return next((own for own in cut.onward() if spelling(own.patient) in known), None) if known else None


def settled(cuts: Collection[Cut], known: Collection[str]) -> dict[Cut, Cut]:
    """Each cut after a first number, moved on only where that plainly is no patient: too coarse a cut cannot leak.

    Args:
        known: The spellings of a run's patients, who keep their names whatever lies beside them.
    """
    families = defaultdict(list)
    for cut in cuts:
        families[cut.kind, first_word(cut.patient)].append(cut)
    return {
        first: known_cut(first, known) or last
        for family in families.values()
        for first, last in zip(family, _past_sites(_past_projects(family)), strict=True)
    }


def _past_projects(cuts: list[Cut]) -> list[Cut]:
    """A number that all the ids share, as in OAS2_0001, tells none apart."""
    while cuts[0].kind == "id" and len({cut.patient for cut in cuts}) == 1:
        if (longer := [cut.longer() for cut in cuts]) == cuts:
            break
        cuts = longer
    return cuts


def _past_sites(cuts: list[Cut]) -> list[Cut]:
    """A few short numbers or years, each before many long ones, as in patient_01-001, are sites."""
    sites, serials = set(), {}
    for cut in cuts:
        if (site := _SITE.search(cut.patient)) and (serial := _SERIAL.match(cut.rest)) and not is_date(serial[1]):
            sites.add(site[0])
            serials[cut] = serial[1]
    people = {cut.longer().patient for cut in serials}
    if len(sites) ** 2 > len(people) or are_round(serials.values()):
        return cuts
    if all(map(is_date, sites)):
        are_sites = True
    elif cuts[0].kind == "file":  # Here the long number is as likely a slice's.
        are_sites = len({cut.patient for cut in cuts}) == 1 and all(re.search(r"\d", c.longer().rest) for c in serials)
    else:
        are_sites = len(sites) < FEWEST_PATIENTS
    return [cut.longer() if are_sites and cut in serials else cut for cut in cuts]
