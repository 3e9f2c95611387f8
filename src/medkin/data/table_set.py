"""All the tables of `--data.table`, joined to the sources."""

from medkin.console import listing
from medkin.data.join import Column, Joined, Place, find_columns, join
from medkin.data.keys import Keys, is_identifier
from medkin.data.options import DataOptions
from medkin.data.tables import Table, plain, read_tables
from medkin.data.targets import headers_for
from medkin.errors import UserError
from medkin.imaging.source import Source


class TableSet:
    """Reads and joins every table, and refuses one that matches nothing.

    Attributes:
        joined: The tables and worksheets that match at least one source.
        unmatched: For each file as the user named it, how many rows match no source.
        notes: How each table joined.
    """

    def __init__(self, options: DataOptions, sources: list[Source], patients: list[str | None]) -> None:
        self._options, self._sources = options, sources
        self.patient_headers = [options.patient_column] if options.patient_column else ["patient", "patient id"]
        self.joined: list[Joined] = []
        self.unmatched: dict[str, int] = {}
        self.notes: list[str] = []
        files = {file: read_tables(file) for file in dict.fromkeys(options.tables)}
        if not files:
            return
        tables = [table for sheets in files.values() for table in sheets]
        keys = Keys(sources, patients)
        results = iter(join(tables, keys, options.id_column, self.patient_headers, self._value_headers()))
        for file, tables in files.items():
            sheets = [next(results) for _ in tables]
            used = [joined for joined in sheets if joined.key is not None]
            if not used and not self._is_other_edition(tables[0]):
                raise UserError(self._matches_nothing(tables[0]))
            self.joined += used
            self.unmatched[file] = sum(joined.unmatched for joined in sheets)
            self.notes += [joined.summary() for joined in sheets]

    def columns(self, *names: str) -> list[Column]:
        return find_columns(self.joined, *names)

    def places(self) -> set[Place]:
        """The sources and slices that have a row."""
        # Rows with one name share one match, whose sources need only one visit.
        matches = {id(match): match for joined in self.joined for match in joined.matches if match}
        return {(source, match.slice) for match in matches.values() for source in match.sources}

    def not_found(self, option: str, name: str) -> str:
        """The message for an option that names a column which no table gives."""
        start, tables = f"--data.{option} {name}:", self._options.tables
        if headers := dict.fromkeys(header for joined in self.joined for header in joined.table.headers if header):
            return f"{start} no table that matches the images has this column. Choose from {listing(headers, 20)}."
        if tables:
            return (
                f"{start} no row of {listing(tables)} matches a case. Give this edition's table, or name_mapping.csv."
            )
        return f"{start} the images and their folders do not give this. Add a --data.table that has this column."

    def _value_headers(self) -> list[str]:
        options = self._options
        target = options.label_column or options.target or "label"
        names = [name for name in (target, *options.columns) if not is_identifier(name)]
        roles = [options.split_column or "split", options.mask_column or "mask"]
        return roles + [header for name in names for header in headers_for(name)]

    def _is_other_edition(self, table: Table) -> bool:
        """BraTS editions share only some cases, so a table of one may rightly match none of another's."""
        brats = any(source.kind == "brats" for source in self._sources)
        return brats and any("brats" in plain(header) for header in table.headers)

    def _matches_nothing(self, table: Table) -> str:
        firsts = zip(table.headers, table.columns, strict=True)
        columns = listing(f"{header!r} ({cells[0][:60]!r})" for header, cells in firsts if header or cells[0])
        under = f" under {self._options.id_column}" if self._options.id_column else ""
        return (
            f"No row of {table.name} names an image{under}: its columns are {columns}, and the images are "
            f"{listing((source.id for source in self._sources), 2)}. Give it a column of paths, file names, cases or "
            "patients, and keep any leading zeros."
        )
