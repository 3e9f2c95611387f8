"""`--data.include` and `--data.exclude`: which paths under the root count."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase, translate
from pathlib import PurePath

from medkin.data.layouts.folders import Folders, is_hidden, valid_text
from medkin.errors import UserError


def glob_expression(pattern: str) -> re.Pattern[str]:
    """Matches a relative path or folder. `*` crosses slashes, and a pattern with no slash fits a name at any depth."""
    glob = PurePath(valid_text(pattern)).as_posix()
    # Brackets may be part of a name, and `**/` may stand for no folder.
    forms = {glob, glob.replace("**/", "")}
    forms |= {form.replace("[", "[[]") for form in forms}
    if "/" not in glob and not pattern.startswith("./"):
        forms |= {f"*/{form}" for form in forms}
    return re.compile("|".join(translate(form + under) for form in forms for under in ("", "/*")))


class Selection:
    """Tells the files that count, and remembers the patterns that have matched none."""

    def __init__(self, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> None:
        self.include, self.exclude = list(include), list(exclude)
        self._patterns = {
            (option, pattern): glob_expression(pattern)
            for option, patterns in (("include", include), ("exclude", exclude))
            for pattern in patterns
        }
        self._used: set[tuple[str, str]] = set()

    def left_out_by(self, parts: Folders) -> str | None:
        """The option that leaves this path out, or None if it counts."""
        if not self._patterns:
            return None
        path = valid_text("/".join(parts))
        fitting = {key for key, expression in self._patterns.items() if expression.match(path)}
        self._used |= fitting
        options = {option for option, _ in fitting}
        if "exclude" in options:
            return "exclude"
        return "include" if self.include and not options else None

    def names_hidden(self, name: str) -> bool:
        """As in a shell, a wildcard alone takes no hidden entry."""
        parts = (part for pattern in self.include for part in PurePath(pattern).parts)
        return any(is_hidden(part) and fnmatchcase(name, part) for part in parts)

    def names_suffix(self, suffix: str) -> bool:
        return bool(suffix) and any(pattern.endswith(suffix) for pattern in self.include)

    def refuse_unused(self, root: PurePath, example: str) -> None:
        for option, pattern in self._patterns:
            if (option, pattern) not in self._used:
                raise UserError(
                    f"--data.{option} {pattern!r} matches no file under {root}. Write it as a path from there, such as "
                    f"{example!r}, with * for any text."
                )
