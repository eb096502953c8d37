"""A limit on JSON's nesting. The parsers' own is whatever the stack holds, which differs between machines."""

import json
import re
from itertools import accumulate
from typing import Any

MAX_JSON_DEPTH = 100

_PIECE = 2**20  # bytes scanned at once, so that a huge file is never copied
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_PLAIN = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1


def load_json(data: bytes | str) -> Any:
    """Raises ValueError for whatever is wrong with it."""
    check_json_depth(data)
    return json.loads(data)


def check_json_depth(data: bytes | memoryview | str) -> None:
    """Raises ValueError past the limit. Whether it is JSON at all is left to the parser."""
    depth, unfinished = 0, b""
    for start in range(0, len(data), _PIECE):
        piece = data[start : start + _PIECE]
        piece = _ESCAPE.sub(b"", unfinished + (piece.encode() if isinstance(piece, str) else piece))
        parts = piece.translate(None, _PLAIN).replace(b'""', b"").split(b'"')  # every second one is inside a string
        steps = memoryview(b"".join(parts[::2]).translate(_STEPS)).cast("b")
        depths = list(accumulate(steps, initial=depth))
        if max(depths) > MAX_JSON_DEPTH:
            raise ValueError(f"is nested more than {MAX_JSON_DEPTH} levels deep")
        depth, unfinished = depths[-1], b'"' * (len(parts) % 2 == 0) + b"\\" * piece.endswith(b"\\")
