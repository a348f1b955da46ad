"""Stores typed records as rows. Each table's own queries are in `tables`."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

R = TypeVar("R", bound=msgspec.Struct)
Execute = Callable[[str, Sequence[Any]], list[Any]]
PAGE_ROWS = 1000
# For `column IN ...`, with a list as the one value. SQLite limits how many `?` there can be.
LISTED = "(SELECT value FROM json_each(?))"

# The standard library's JSON, since it alone can carry file names that are not UTF-8.
sqlite3.register_converter("JSON_TEXT", json.loads)
to_json = json.JSONEncoder(default=msgspec.structs.asdict).encode


class Table(Generic[R]):
    """Owns the rows of one table. The record's first field is the row's key."""

    name: ClassVar[str]
    record: type[R]

    def __init__(self, execute: Execute) -> None:
        self._execute = execute
        self._fields = self.record.__struct_fields__
        self._key = self._fields[0]
        self._columns = ", ".join(f'"{field}"' for field in self._fields)
        marks = ", ".join("?" * len(self._fields))
        self._insert = f"INSERT INTO {self.name} ({self._columns}) VALUES ({marks})"

    def add(self, record: R) -> R:
        """Store a record, and return it with its key. For the key 0, SQLite chooses one."""
        key, *others = msgspec.structs.astuple(record)
        self._execute(self._insert, [key or None, *map(_stored, others)])
        [(key,)] = self._execute("SELECT last_insert_rowid()", ())
        return msgspec.structs.replace(record, **{self._key: key})

    def update(self, key: int, **values: Any) -> R:
        assignments = ", ".join(f'"{column}" = ?' for column in values)
        self._execute(
            f"UPDATE {self.name} SET {assignments} WHERE {self._key} = ?",
            [*map(_stored, values.values()), key],
        )
        return self[key]

    def delete(self, key: int) -> None:
        self._execute(f"DELETE FROM {self.name} WHERE {self._key} = ?", [key])

    def get(self, key: int) -> R | None:
        return self._newest(f"{self._key} = ?", key)

    def __getitem__(self, key: int) -> R:
        if (record := self.get(key)) is None:
            raise KeyError(key)
        return record

    def all(self) -> list[R]:
        return self._where("TRUE")

    def count(self) -> int:
        return self._number("count(*)", "TRUE")

    def _where(self, condition: str, *values: object, limit: int = -1) -> list[R]:
        """Return the matching records, oldest first."""
        return self._select(f"{condition} ORDER BY {self._key} LIMIT {limit:d}", values)

    def _newest_first(self, condition: str, *values: object, limit: int) -> list[R]:
        return self._select(f"{condition} ORDER BY {self._key} DESC LIMIT {limit:d}", values)

    def _newest(self, condition: str, *values: object) -> R | None:
        return next(iter(self._newest_first(condition, *values, limit=1)), None)

    def _scan(self, condition: str, *values: object, after: int = 0) -> Iterator[R]:
        """Like `_where`, but holds only one page of rows in memory at a time."""
        paged = f"{condition} AND {self._key} > ?"
        while page := self._where(paged, *values, after, limit=PAGE_ROWS):
            yield from page
            after = getattr(page[-1], self._key)

    def _number(self, expression: str, condition: str, *values: object) -> int:
        query = f"SELECT {expression} FROM {self.name} WHERE {condition}"
        return int(self._execute(query, [*map(_stored, values)])[0][0] or 0)

    def _select(self, clauses: str, values: Sequence[object]) -> list[R]:
        query = f"SELECT {self._columns} FROM {self.name} WHERE {clauses}"
        rows = self._execute(query, [*map(_stored, values)])
        named = [dict(zip(self._fields, row, strict=True)) for row in rows]
        return [msgspec.convert(row, self.record, strict=False) for row in named]


def _stored(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return value if value is None or isinstance(value, int | float) else to_json(value)
