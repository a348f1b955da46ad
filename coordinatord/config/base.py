"""What every TOML file of ours shares: value types and error messages."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from agents_shim.protocol import USAGE, Error
from agents_shim.text import printable
from coordinatord.system.patterns import matcher

Text = Annotated[str, Meta(pattern=r"^[^\x00]*[^\s\x00][^\x00]*\Z")]
Seconds = Annotated[float, Meta(gt=0, le=7 * 24 * 3600)]
Paths = tuple[Text, ...]
T = TypeVar("T")


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        for name in ("paths", "protected", "junit"):
            matcher(getattr(self, name, ()))


def parse(path: Path, shape: type[T], content: bytes | None = None) -> T:
    """Parse a file, or the given content under that file's name."""
    try:
        text = (path.read_bytes() if content is None else content).decode("utf-8-sig")
        data = tomllib.loads(text)
        return msgspec.convert(data, shape)
    except UnicodeDecodeError:
        cause = "it is not saved as UTF-8"
    except OSError as error:
        cause = f"it cannot be read ({error.strerror})"
    except tomllib.TOMLDecodeError as error:
        cause = str(error)
    except msgspec.ValidationError as error:
        cause = _name_the_table(str(error), data, shape)
        cause = cause.replace("Object contains unknown field", "unknown key")
        cause = cause.replace("Object missing required field", "missing key")
        cause = cause.replace(" - at `$.", " at `").replace("`object`", "a table")
        cause = re.sub(r"Expected `str` matching regex '.*'", "blank or malformed value", cause)
        if missing := re.match(r"missing key `(\w+)`", cause):
            cause += _choices_for(missing[1])
    raise Error("bad_config", f"{path.name}: {cause}.", f"Correct {path}.", USAGE)


def _name_the_table(message: str, data: dict[str, Any], shape: type) -> str:
    """msgspec writes `agents[...]` for any table under [agents], so each is tried alone."""
    if not (found := re.search(r"`\$\.(\w+)\[\.\.\.\]", message)):
        return message
    for name, table in data[found[1]].items():
        try:
            msgspec.convert({**data, found[1]: {name: table}}, shape)
        except msgspec.ValidationError as error:
            if str(error) == message:
                return message.replace("[...]", f".{printable(name)}", 1)
    return message


def _choices_for(key: str) -> str:
    for section in Section.__subclasses__():
        if get_origin(kind := get_type_hints(section).get(key)) is Literal:
            return f"; add {key} = " + " or ".join(f'"{value}"' for value in get_args(kind))
    return ""
