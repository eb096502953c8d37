"""Why torch refused a pickle, in our words. Its own message advises switching the safeguard off."""

import re

OLD_FORMAT = "it is a bare pickle, as PyTorch wrote before 1.6, which is unsafe to read; have its maker save it anew"


def why_unsafe(error: BaseException) -> str | None:
    if "before PyTorch 1.6" in str(error):
        return OLD_FORMAT
    if code := re.search(r"GLOBAL (\S+)", str(error)):
        return f"it holds Python code ({code[1]}) as well as data, and code is never run"
    return why_unsafe(error.__cause__) if error.__cause__ else None
