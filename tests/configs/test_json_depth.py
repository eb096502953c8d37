import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damm.configs import json_depth
from damm.configs.json_depth import MAX_JSON_DEPTH, check_json_depth, load_json

TEXTS = st.text('"\\[]{}/\né', max_size=6)
VALUES = st.recursive(TEXTS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner))


def depth_of(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, inner), default=0) if isinstance(value, list | dict) else 0


@settings(derandomize=True, deadline=None)
@given(VALUES, st.integers(1, 9), st.booleans())
def test_the_limit_is_exact_whatever_the_strings_hold(value, piece, is_bytes):
    room = MAX_JSON_DEPTH - depth_of(value)
    text = "[" * room + json.dumps(value, ensure_ascii=False) + "]" * room
    fitting, deeper = (memoryview(one.encode()) if is_bytes else one for one in (text, f"[{text}]"))
    with mock.patch.object(json_depth, "_PIECE", piece):
        check_json_depth(fitting)
        with pytest.raises(ValueError, match="nested more than 100"):
            check_json_depth(deeper)


def test_loading():
    assert load_json(b'\xef\xbb\xbf{"a": [1]}') == {"a": [1]}
    with pytest.raises(ValueError, match="nested more than 100"):
        load_json(b"[" * 10**6)
