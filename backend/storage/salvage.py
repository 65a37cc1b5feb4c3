"""The reading of whatever is still readable in a corrupt SQLite file."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from backend.storage.raw_rows import RawRow
from backend.storage.sqlite_errors import indicates_corruption


class SalvageReader:
    """A connection on which corruption ends a query early, and only a failure of the environment raises."""

    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(path)
        self._connection.row_factory = sqlite3.Row
        # Invalid UTF-8 then fails the insertion of its own row, and not the scan.
        self._connection.text_factory = lambda data: data.decode(errors="surrogateescape")
        self.incomplete_tables: set[str] = set()
        """The tables of which some row could not be read."""

    def list_column_names(self, table_name: str) -> list[str]:
        """Return the names of a table's columns, or none if the schema is unreadable."""
        return [str(row["name"]) for row in self._run_query(table_name, f"pragma table_info({table_name})")]

    def read_rows(self, table_name: str, column_expressions: Sequence[str] = ("*",)) -> Iterator[RawRow]:
        """Yield the rows before the first unreadable page and those after the last. A row may be yielded twice."""
        query = f"select {', '.join(column_expressions)} from {table_name} order by rowid"
        yield from self._run_query(table_name, query)
        if table_name in self.incomplete_tables:
            yield from self._run_query(table_name, f"{query} desc")

    def close(self) -> None:
        self._connection.close()

    def _run_query(self, table_name: str, query: str) -> Iterator[RawRow]:
        try:
            with contextlib.closing(self._connection.execute(query)) as cursor:
                yield from map(dict, cursor)
        except (sqlite3.DatabaseError, UnicodeError) as error:
            if not indicates_corruption(error):
                raise
            self.incomplete_tables.add(table_name)
