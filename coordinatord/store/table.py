"""Rows as typed records."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import msgspec

R = TypeVar("R", bound=msgspec.Struct)
Execute = Callable[[str, Sequence[Any]], list[Any]]
_OPERATORS = {"": "=", "above": ">", "below": "<"}
PAGE_ROWS = 1000

# The standard library's JSON, since it alone can carry file names that are not UTF-8.
sqlite3.register_converter("JSON_TEXT", json.loads)


to_json = json.JSONEncoder(default=msgspec.structs.asdict).encode


class Table(Generic[R]):
    """Filters are `column=value`, `column=(one, of, these)`, `column__above=` and `__below=`."""

    def __init__(self, execute: Execute, name: str, record: type[R]) -> None:
        self._execute, self._name, self._record = execute, name, record
        self._fields = record.__struct_fields__
        self._key = self._fields[0]
        self._columns = ", ".join(f'"{field}"' for field in self._fields)
        marks = ", ".join("?" * len(self._fields))
        self._insert = f"INSERT INTO {name} ({self._columns}) VALUES ({marks})"

    def add(self, **values: Any) -> R:
        draft = self._record(**{self._key: None, **values})
        self._execute(self._insert, [*map(_stored, msgspec.structs.astuple(draft))])
        [(key,)] = self._execute("SELECT last_insert_rowid()", ())
        return msgspec.structs.replace(draft, **{self._key: key})

    def update(self, key: int, **values: Any) -> R:
        settings = ", ".join(f'"{column}" = ?' for column in values)
        self._execute(
            f"UPDATE {self._name} SET {settings} WHERE {self._key} = ?",
            [*map(_stored, values.values()), key],
        )
        return self[key]

    def delete(self, **filters: Any) -> None:
        self._query("DELETE", filters)

    def __getitem__(self, key: int) -> R:
        return self.find(**{self._key: key})[0]

    def find(self, limit: int = -1, **filters: Any) -> list[R]:
        return self._select(filters, f"ORDER BY {self._key} LIMIT {limit:d}")

    def scan(self, **filters: Any) -> Iterator[R]:
        """Like find, but holds only a page of rows at a time."""
        while page := self.find(PAGE_ROWS, **filters):
            yield from page
            filters[f"{self._key}__above"] = getattr(page[-1], self._key)

    def newest(self, limit: int, **filters: Any) -> list[R]:
        return self._select(filters, f"ORDER BY {self._key} DESC LIMIT {limit:d}")

    def last(self, **filters: Any) -> R | None:
        return next(iter(self.newest(1, **filters)), None)

    def count(self, **filters: Any) -> int:
        return int(self._query("SELECT count(*)", filters)[0][0])

    def highest(self, column: str, **filters: Any) -> int:
        return int(self._query(f'SELECT max("{column}")', filters)[0][0] or 0)

    def pairs(self, column: str) -> list[tuple[Any, int]]:
        """Return one column of every row, each value with its row's key."""
        return self._query(f'SELECT "{column}", {self._key}', {}, f"ORDER BY {self._key}")

    def total(self, column: str, **filters: Any) -> int:
        return int(self._query(f'SELECT sum("{column}")', filters)[0][0] or 0)

    def _select(self, filters: dict[str, Any], order: str) -> list[R]:
        rows = self._query(f"SELECT {self._columns}", filters, order)
        named = [dict(zip(self._fields, row, strict=True)) for row in rows]
        return [msgspec.convert(row, self._record, strict=False) for row in named]

    def _query(self, verb: str, filters: dict[str, Any], order: str = "") -> list[Any]:
        tests, values = ["1"], []
        for name, value in filters.items():
            column, _, operator = name.partition("__")
            if value is None:
                tests.append(f'"{column}" IS NULL')  # Spelt out, so that a partial index serves.
                continue
            if isinstance(value, tuple):
                tests.append(f'"{column}" IN (SELECT value FROM json_each(?))')
            else:
                tests.append(f'"{column}" {_OPERATORS[operator]} ?')
            values.append(_stored(value))
        where = " AND ".join(tests)
        return self._execute(f"{verb} FROM {self._name} WHERE {where} {order}", values)


def _stored(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return value if value is None or isinstance(value, int | float) else to_json(value)
