"""Leaving out the text that HTML hides from its reader, which spammers fill with innocent words.

A fast search finds the tags that may hide text, and only those that hold any are then parsed. That
check matters: a sender who could make us think that the pitch is hidden would get it past unread.
Time is linear, and nothing here fails.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

_EMPTY_ELEMENTS = frozenset(["img", "br", "hr", "input", "meta", "link", "area", "col", "wbr"])
_CLOSED_BY_SIBLING = frozenset(["p", "li", "td", "th", "tr", "a", "option"])

# All patterns read lower case. Those that search long text start with a literal, for speed.
_ZERO = r"\s*+0?\.?0++(?:px|pt|em|%)?\s*+(?![\w.])"
_REMOVED = (
    rf"(?<=display:)\s*+none|(?<=y\s:)\s*+none|(?<=opacity:){_ZERO}|(?<=max-height:){_ZERO}"
    r"|(?:(?<=left:)|(?<=top:)|(?<=indent:))\s*+-(?:\d{4}|999)"
)
# Unlike a removed element, one with unseen type can have children that show again.
_UNSEEN = (
    r"(?<=font-size:)\s*+(?:[012](?:\.\d++)?p[xt]|0(?:em|%)?)(?![\w.])"
    r"|(?<=visibility:)\s*+hidden|(?<=[^-]color:)\s*+transparent"
)
_HIDING = re.compile(rf":(?=\s*+[-.012hnt])(?:({_REMOVED})|{_UNSEEN})")
_HIDDEN_ATTRIBUTE = re.compile(r"( hidden)(?=[\s=/\0])")
_WHITE = r"""["']?\s*+(?:white|#?f{6}|#f{3}|rgb\(255,\s?255,\s?255\))(?!\w)"""
_WHITE_TEXT = re.compile(rf"color(?<![-g]color)\s*+[:=]\s*+{_WHITE}")
_BACKGROUND = re.compile(rf"b(?:ackground[\w-]{{0,9}}|gcolor)\s*+[:=]\s*+(?!{_WHITE})")
_SHOWS_AGAIN = re.compile(r"(?:size|color)\s*+[:=]|visible")
_MEDIA_RULE = re.compile(r"@media[^{]*+(?:\{(?:[^{}]++|\{[^{}]*+\}?)*+\}?)?")
_CLASS_RULE = re.compile(r"[.#]([\w-]{1,60}+)\s*+\{([^{}]*+)")
_CLASS = re.compile(r"""=(?:(?<=class=)|(?<= id=))["']?([\w -]*+)""")
_ATTRIBUTE = re.compile(r"""([^\s/=]++)\s*+(?:=\s*+("[^"]*+"|'[^']*+'|\S*+))?""")
_CSS_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_DECLARATION = re.compile(r"(?:\A|;)\s*+([a-z-]++)\s*+:([^;:]*+)")
_MAX_CLASSES = 8  # of one tag


def blank_hidden_text(texts: list[str], names: list[str], attributes: str, styles: str) -> None:
    """Tag n stands between texts n and n + 1, and a NUL ends its part of the attributes."""
    rules = _hiding_rules(styles)
    is_page_white = not _BACKGROUND.search(attributes) and not _BACKGROUND.search(styles)
    suspects = dict(_suspects(attributes, rules, is_page_white))
    by_tag, end = attributes.split("\0") if suspects else [], 0
    for start, is_removed in suspects.items():
        if start < end:
            continue
        end = _end_of_element(names, by_tag, start, is_removed)
        held = slice(start + 1, end + 1)
        if "".join(texts[held]).strip() and _hides(by_tag[start], rules, is_page_white, is_removed):
            texts[held] = [""] * (end - start)


def _hiding_rules(styles: str) -> dict[str, str]:
    """The declarations of each class or id that hides."""
    if not _HIDING.search(styles):
        return {}
    # A media rule holds on some screens only, so what it hides can be seen.
    rules = dict(_CLASS_RULE.findall(_MEDIA_RULE.sub("", _CSS_COMMENT.sub("", styles))))
    return {name: rule[:1000] for name, rule in rules.items() if _HIDING.search(rule[:1000])}


def _suspects(
    attributes: str, rules: dict[str, str], is_page_white: bool
) -> Iterator[tuple[int, bool]]:
    """The number of each tag that may hide text, and whether it would remove its whole element."""
    found = [*_HIDING.finditer(attributes), *_HIDDEN_ATTRIBUTE.finditer(attributes)]
    if is_page_white:
        found += _WHITE_TEXT.finditer(attributes)
    places = [(each.start(), each.lastindex is not None) for each in found]
    removing = {name: any(_HIDING.findall(rule)) for name, rule in rules.items()}
    for each in _CLASS.finditer(attributes) if rules else ():
        places += [(each.start(), removing[name]) for name in each[1].split() if name in rules]
    tag, counted, is_removed = 0, 0, False
    for place, removes in sorted(places):
        passed = attributes.count("\0", counted, place)
        tag, counted, is_removed = tag + passed, place, removes or (is_removed and not passed)
        yield tag, is_removed


def _hides(tag: str, rules: dict[str, str], is_page_white: bool, is_removed: bool) -> bool:
    """Whether it really does: the last declaration of a property wins, and only styles count."""
    values = {name: value.strip("\"'") for name, value in reversed(_ATTRIBUTE.findall(tag))}
    classes = f"{values.get('class', '')} {values.get('id', '')}".split()[:_MAX_CLASSES]
    sources = [f"color:{values.get('color')}", "display:none" * ("hidden" in values)]
    sources += [*(rules.get(name, "") for name in classes), values.get("style", "")]
    declarations = dict(_DECLARATION.findall(_CSS_COMMENT.sub("", ";".join(sources))))
    if "overflow" not in declarations:
        declarations.pop("max-height", None)
    style = "".join([f";{name}:{value}" for name, value in declarations.items()])
    if is_removed:
        return any(_HIDING.findall(style))
    return bool(_HIDING.search(style) or (is_page_white and _WHITE_TEXT.search(style)))


def _end_of_element(names: list[str], attributes: list[str], start: int, is_removed: bool) -> int:
    """The number of the tag at which text shows again."""
    name = names[start].lower()
    if name in _EMPTY_ELEMENTS or name.startswith("/"):
        return start
    opened = defaultdict(int, {name: 1})
    for end in range(start + 1, len(names)):
        inner = (names[end] or "").lower()
        if not is_removed and _SHOWS_AGAIN.search(attributes[end]):
            return end
        if inner.startswith("/"):
            opened[inner[1:]] -= 1
            if opened[name] == 0 or opened[inner[1:]] < 0:  # it, or one around it, has closed
                return end
        elif inner == name and name in _CLOSED_BY_SIBLING and not opened["table"]:
            return end
        else:
            opened[inner] += 1
    return len(names)
