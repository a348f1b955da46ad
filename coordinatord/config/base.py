"""What every TOML file of ours shares: value types and error messages."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from agents_shim.protocol import USAGE, Error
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
        return msgspec.convert(tomllib.loads(text), shape)
    except UnicodeDecodeError:
        cause = "it is not saved as UTF-8"
    except OSError as error:
        cause = f"it cannot be read ({error.strerror})"
    except tomllib.TOMLDecodeError as error:
        cause = str(error)
    except msgspec.ValidationError as error:
        cause = str(error).replace("Object contains unknown field", "unknown key")
        cause = cause.replace("Object missing required field", "missing key")
        cause = cause.replace(" - at `$.", " at `").replace("`object`", "a table")
        cause = re.sub(r"Expected `str` matching regex '.*'", "blank or malformed value", cause)
    raise Error("bad_config", f"{path.name}: {cause}.", f"Correct {path}.", USAGE)
