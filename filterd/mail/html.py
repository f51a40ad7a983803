"""What a reader sees of an HTML part: its visible text and its links.

One pattern splits the source into tags and text, in linear time. An HTML5 tree builder is
quadratic on some markup, which a sender could use to stall the filter. Any text is accepted, and
nothing fails.
"""

import re
from collections import Counter
from collections.abc import Iterator
from html import unescape
from itertools import repeat

# As in the HTML standard's tokenizer, ">" and "<!--" mean nothing inside a quoted attribute value.
_MARKUP = re.compile(
    r"<(?:(?=[sStT])(?i:(style|script|title))(?=[\s>])([^<]*+(?:<(?!/(?i:\1))[^<]*+)*+)[^>]*+>?"
    r"|(/?[a-zA-Z][^\s/>]*+)([^>=]*+(?:=\s*+(?:\"[^\"]*+\"|'[^']*+'|)[^>=]*+)*+)>?"
    r"|!(?=--)[^>]*+(?:(?<!--)(?<!--!)>[^>]*+)*+>?|[!?/][^>]*+>?)"
)
_BLOCKS = "p br div td th tr table li dd dt h1 h2 h3 h4 h5 h6 hr center option blockquote pre"
_SEPARATORS = {
    slash + spelling: " "
    for name in _BLOCKS.split()
    for spelling in (name, name.upper(), name.title())
    for slash in ("", "/")
}
_EMPTY_ELEMENTS = frozenset(["img", "br", "hr", "input", "meta", "link", "area", "col", "wbr"])
_CLOSED_BY_SIBLING = frozenset(["p", "li", "td", "th", "tr", "a", "option"])

# These read lower-case attributes, joined by NULs. Each starts with a literal, for a fast search.
_LINK = re.compile(r"""=(?:(?<=href=)|(?<=src=))\s*+["']?(?:https?://)?([^\s"'\0]{1,200})""")
_ZERO = r"\s*+0?\.?0++(?:px|pt|em|%)?\s*+(?![\w.])"
_REMOVED = (
    rf"(?:(?<=display:)\s*+none|(?<=y\s:)\s*+none|(?<=opacity:){_ZERO}|(?<=max-height:){_ZERO}"
    r"|(?:(?<=left:)|(?<=top:)|(?<=indent:))\s*+-\d{3})"
)
_WHITE = r"""["']?\s*+(?:white|#?f{6}|#f{3}|rgb\(255,\s?255,\s?255\))(?!\w)"""
# Unlike a removed element, one with unseen type can have children that show again.
_UNSEEN = (
    r"(?:(?<=font-size:)\s*+(?:[012](?:\.\d++)?p[xt]|0(?:em|%)?)(?![\w.])"
    r"|(?<=visibility:)\s*+hidden|(?<=[^-]color:)\s*+transparent)"
)
_HIDING = re.compile(rf":(?=\s*+[-.012hnt])(?:({_REMOVED})|{_UNSEEN})")
_HIDDEN_ATTRIBUTE = re.compile(r"( hidden)(?=[\s=/\0])")
_WHITE_TEXT = re.compile(rf"color(?<![-g]color)\s*+[:=]\s*+{_WHITE}")
_BACKGROUND = re.compile(rf"b(?:ackground[\w-]{{0,9}}|gcolor)\s*+[:=]\s*+(?!{_WHITE})")
_SHOWS_AGAIN = re.compile(r"(?:size|color)\s*+[:=]|visible")
_MEDIA_RULE = re.compile(r"@media[^{]*+(?:\{(?:[^{}]++|\{[^{}]*+\}?)*+\}?)?")
_CLASS_RULE = re.compile(r"[.#]([\w-]{1,60}+)\s*+\{([^{}]*+)")
_CLASS = re.compile(r"""=(?:(?<=class=)|(?<= id=))["']?([\w -]*+)""")
_LONG_NUMBER = re.compile(r"&#(?=\d{9})0*+(\d{0,8})\d*+")


def read_html(source: str) -> tuple[str, list[str]]:
    """The text that is shown, and the addresses of links and images, less "http://"."""
    pieces = _MARKUP.split(source.replace("\0", ""))
    texts, names = pieces[::5], pieces[3::5]  # tag n stands between texts n and n + 1
    attributes = "\0".join([each or "" for each in pieces[4::5]] + [""]).lower()
    styles = " ".join(filter(None, pieces[2::5])).lower()
    if hiding := dict(_hiding_tags(attributes, styles)):
        texts = _without_hidden(texts, names, attributes.split("\0"), hiding)
    flow = [" "] * (2 * len(texts) - 1)
    flow[::2], flow[1::2] = texts, map(_SEPARATORS.get, names, repeat(""))
    # int() refuses the thousands of digits that a character reference may have.
    text = _LONG_NUMBER.sub(lambda number: f"&#0{number[1]}", "".join(flow))
    return unescape(text), _LINK.findall(attributes)


def _hiding_tags(attributes: str, styles: str) -> Iterator[tuple[int, bool]]:
    """The number of each tag that hides text, and whether it removes its whole element."""
    found = [*_HIDING.finditer(attributes), *_HIDDEN_ATTRIBUTE.finditer(attributes)]
    if not _BACKGROUND.search(attributes) and not _BACKGROUND.search(styles):
        found += _WHITE_TEXT.finditer(attributes)
    places = [(each.start(), each.lastindex is not None) for each in found]
    if classes := _hiding_classes(styles):
        for each in _CLASS.finditer(attributes):
            places += [(each.start(), classes[name]) for name in each[1].split() if name in classes]
    tag, counted, is_removed = 0, 0, False
    for place, removes in sorted(places):
        passed = attributes.count("\0", counted, place)
        tag, counted, is_removed = tag + passed, place, removes or (is_removed and not passed)
        yield tag, is_removed


def _hiding_classes(styles: str) -> dict[str, bool]:
    if not _HIDING.search(styles):
        return {}
    # A media rule holds on some screens only, so what it hides can be seen.
    rules = _CLASS_RULE.findall(_MEDIA_RULE.sub("", styles))
    return {name: bool(how[1]) for name, rule in rules if (how := _HIDING.search(rule))}


def _without_hidden(
    texts: list[str], names: list[str], attributes: list[str], hiding: dict[int, bool]
) -> list[str]:
    shown, end = texts.copy(), 0
    for start, is_removed in hiding.items():
        name = names[start].lower()
        if start < end or name in _EMPTY_ELEMENTS or name.startswith("/"):
            continue
        opened = Counter([name])
        for end in range(start + 1, len(names) + 1):
            shown[end] = ""
            if end == len(names) or not (inner := (names[end] or "").lower()):
                continue
            if not is_removed and _SHOWS_AGAIN.search(attributes[end]):
                break
            if inner.startswith("/"):
                opened[inner[1:]] -= 1
                if opened[name] == 0 or opened[inner[1:]] < 0:  # it, or one around it, has closed
                    break
            elif inner == name and name in _CLOSED_BY_SIBLING and not opened["table"]:
                break
            else:
                opened[inner] += 1
    return shown
