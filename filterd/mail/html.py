"""What a reader sees of an HTML part: its visible text and its links.

Patterns do the work in linear time. An HTML5 tree builder is quadratic on some markup, which a
sender could use to stall the filter. Any text is accepted, and nothing fails.
"""

import re
from html import unescape

_UNSHOWN = re.compile(
    r"<(?:!--.*?(?:-->|\Z)|(?i:(style|script|title)\b.*?(?:</\1[^<>]*+>|\Z)))", re.DOTALL
)
_BREAKING_TAG = re.compile(r"</?(?i:p|br|div|t[dhr]|table|li|h[1-6r]|center|option)\b[^<>]*+>")
_TAG = re.compile(r"<[a-zA-Z/!?][^<>]*+>")
_LINK = re.compile(r"""=(?i:(?<=href=)|(?<=src=))\s*+["']?([^\s"'<>]{1,200})""")


def read_html(source: str) -> tuple[str, list[str]]:
    source = _UNSHOWN.sub("", source)[:200_000]
    return unescape(_TAG.sub("", _BREAKING_TAG.sub(" ", source))), _LINK.findall(source)
