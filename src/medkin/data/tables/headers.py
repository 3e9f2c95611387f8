"""Headers that go by several names, as a data set's tables rename them from year to year."""

from medkin.data.layouts.layout import LAYOUTS
from medkin.data.tables.table import normalise_header


def header_aliases(name: str) -> tuple[str, ...]:
    """All the names of such a header, with its usual one first. Any other header has none."""
    groups = ((usual, *others) for layout in LAYOUTS.values() for usual, others in layout.header_aliases.items())
    return next((group for group in groups if normalise_header(name) in group), ())


def usual_header(name: str) -> str:
    return (*header_aliases(name), normalise_header(name))[0]
