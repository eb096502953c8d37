"""Label files as text, JSON, XML or YAML, read within limits and without running or expanding anything."""

import codecs
import re
import stat
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import msgspec
import yaml

from ...configs.errors import DatasetError
from ...configs.json_depth import check_json_depth
from ...configs.text_yaml import TextLoader
from .limits import MAX_JSON_BYTES, MAX_TEXT_BYTES, MAX_XML_BYTES, MAX_XML_DEPTH, MAX_YAML_BYTES, MEBIBYTE

_LINE = "#line"  # no XML attribute can have this name


class FileError(DatasetError):
    """A fault that spoils a whole file. A reader may list it as a problem and go on with the other files."""

    def __init__(self, path: Path, cause: str, line: int | None = None) -> None:
        super().__init__(path, cause, line)
        self.path, self.cause, self.line = path, cause, line

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}" if self.line is None else f"{self.path}:{self.line}: {self.cause}"


def read_bytes(path: Path, most: int) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise FileError(path, "is not a regular file")
        if status.st_size > most:
            raise FileError(path, f"is larger than the limit of {most // MEBIBYTE} MiB; split it up")
        return path.read_bytes()
    except OSError as error:
        raise FileError(path, f"cannot be read ({error.strerror})") from error


def read_text(path: Path, most: int = MAX_TEXT_BYTES) -> str:
    data = read_bytes(path, most)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(path, "is not UTF-8 text; save it as UTF-8", data.count(b"\n", 0, error.start) + 1) from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    lines = enumerate(read_text(path).splitlines(), 1)
    return [(number, text) for number, line in lines if (text := line.strip())]


def read_json[Record](path: Path, record: type[Record]) -> Record:
    """Fields that `record` lacks are skipped unparsed, which is what keeps COCO's masks out of memory."""
    data = read_bytes(path, MAX_JSON_BYTES)
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    try:
        return parse_json(memoryview(data)[start:], record)
    except ValueError as error:
        if not (byte := re.search(r"\(byte (\d+)\)$", str(error))):
            raise FileError(path, f"{error}; correct the file or export it again") from error
        at = start + int(byte[1])
        cause = f"{error}, near {data[max(at - 20, 0) : at + 20]!r}; save it as standard JSON in UTF-8"
        raise FileError(path, cause, data.count(b"\n", 0, at) + 1) from error


def parse_json[Record](data: memoryview | str, record: type[Record]) -> Record:
    """Raises ValueError with the cause. Numbers may be quoted."""
    try:
        check_json_depth(data)
        return msgspec.json.decode(data, type=record, strict=False)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error
    except UnicodeError as error:
        raise ValueError("is not UTF-8 text; save it as UTF-8") from error


def read_xml(path: Path) -> Element:
    """The root element, with tags in lower case. `line_of` tells where an element starts."""
    builder, parser, depth = TreeBuilder(), expat.ParserCreate(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_XML_DEPTH:
            raise FileError(path, f"is nested more than {MAX_XML_DEPTH} elements deep", parser.CurrentLineNumber)
        attributes[_LINE] = str(parser.CurrentLineNumber)
        builder.start(tag.lower(), attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.lower())

    def refuse(*_: object) -> None:
        raise FileError(path, "declares entities or defaults in a DOCTYPE; remove it", parser.CurrentLineNumber)

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, builder.data
    parser.EntityDeclHandler = parser.AttlistDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(read_bytes(path, MAX_XML_BYTES), True)
    except expat.ExpatError as error:
        cause = f"is not valid XML ({expat.ErrorString(error.code)}); repair it and save it as UTF-8"
        raise FileError(path, cause, error.lineno) from error
    except (LookupError, ValueError) as error:
        raise FileError(path, f"declares an encoding that cannot be read ({error}); save it as UTF-8", 1) from error
    return builder.close()


def line_of(element: Element) -> int:
    return int(element.attrib[_LINE])


def read_yaml(path: Path) -> Any:
    """Aliases are shared, never copied."""
    try:
        return yaml.load(read_text(path, MAX_YAML_BYTES), TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise FileError(path, f"is not valid YAML ({error.problem})", line) from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise FileError(path, "holds characters that YAML forbids; save it as plain UTF-8 text") from error
    except RecursionError as error:
        raise FileError(path, "is nested too deeply to describe a dataset") from error


def peek(path: Path, count: int = 2**16) -> bytes:
    """The two ends of a file, to tell what it is without parsing it. Empty if it cannot be read.

    Zero bytes are left out, so that a UTF-16 file is recognised and then refused by name.
    """
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            head = file.read(count)
            file.seek(max(len(head), path.stat().st_size - count))
            return (head + file.read(count)).replace(b"\0", b"")
    except OSError:
        return b""
