"""What a reader sees of an HTML part: its visible text and its links.

One pattern splits the source into tags and text, in linear time. An HTML5 tree builder is
quadratic on some markup, which a sender could use to stall the filter. Any text is accepted, and
nothing fails.
"""

import re
from html import unescape
from itertools import repeat

from filterd.mail.hidden import blank_hidden_text

# As in the HTML standard's tokenizer, ">" and "<!--" mean nothing inside a quoted attribute value.
_MARKUP = re.compile(
    r"<(?:(?=[sStT][tTcCiI])(?i:(style|script|title))(?=[\s>])([^<]*+(?:<(?!/(?i:\1))[^<]*+)*+)[^>]*+>?"
    r"|(/?[a-zA-Z][^\s/>]*+)(?:>|([^>=]*+(?:=\s*+(?:\"[^\"]*+\"|'[^']*+'|)[^>=]*+)*+)>?)"
    r"|!(?=--)[^>]*+(?:(?<!--)(?<!--!)>[^>]*+)*+>?|[!?/][^>]*+>?)"
)
_BLOCKS = "p br div td th tr table li dd dt h1 h2 h3 h4 h5 h6 hr center option blockquote pre"
_SEPARATORS = {
    slash + spelling: " "
    for name in _BLOCKS.split()
    for spelling in (name, name.upper(), name.title())
    for slash in ("", "/")
}
# It starts with a literal, for a fast search.
_LINK = re.compile(r"""=(?:(?<=href=)|(?<=src=))\s*+["']?(?:https?://)?([^\s"'\0]{1,200})""")
_LONG_NUMBER = re.compile(r"&#(?=\d{9})0*+(\d{0,8})\d*+")


def read_html(source: str) -> tuple[str, list[str]]:
    """The text that is shown, and the addresses of links and images, less "http://"."""
    pieces = _MARKUP.split(source.replace("\0", ""))
    texts, names = pieces[::5], pieces[3::5]
    attributes = "\0".join([each or "" for each in pieces[4::5]] + [""]).lower()
    blank_hidden_text(texts, names, attributes, " ".join(filter(None, pieces[2::5])).lower())
    flow = [" "] * (2 * len(texts) - 1)
    flow[::2], flow[1::2] = texts, map(_SEPARATORS.get, names, repeat(""))
    # int() refuses the thousands of digits that a character reference may have.
    text = _LONG_NUMBER.sub(lambda number: f"&#0{number[1]}", "".join(flow))
    # The commonest reference by far, and unescape() calls back into Python for each.
    return unescape(text.replace("&nbsp;", " ")), _LINK.findall(attributes)
