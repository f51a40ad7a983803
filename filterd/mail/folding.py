"""Text as the features see it: without case, accents, look-alikes or invisible characters.

A letter of any alphabet becomes one byte and an ideograph or syllable two, so four bytes span
about as much meaning in every script and no word segmenter is needed. Nothing here fails.
"""

import codecs
import re
import unicodedata

import numpy as np

# Format characters, fillers and variation selectors: they take no room on the screen.
_INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e01ef]+"
)
_WIDE_BLANK = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")
_ASCII = bytes(range(0x80))
_SPACE = np.array(ord(" "), np.uint8)

# Cyrillic, Greek and small capitals that pass for Latin, and Turkish dotless i. Real Russian or
# Greek is folded the same way each time, so its words stay as distinct as they were.
_LOOK_ALIKES = str.maketrans(
    "авекмнорстухѕіјһԁԛԝӏүαβεζικμνορτυχϲıɑɡᴀʙᴄᴅᴇɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢ‘’“”‐–—",
    "abekmhopctyxsijhdqwlyabezikmvoptuxciagabcdeghijklmnoprstuvwyz''\"\"---",
)
_CAPITAL_LOOK_ALIKES = str.maketrans("ΗΝΥ", "HNY")  # their lower case resembles other letters
_ACCENT = re.compile("[\u0300-\u036f]")
_FIRST_WIDE = 0x2000  # symbols, kana, ideographs and Hangul lie above the alphabets
_MAX_REMEMBERED = 30_000


def on_one_line(text: str) -> str:
    """Without invisible characters, and with one space for each run of blanks or controls."""
    if not text.isascii():
        wide = text.encode().translate(None, _ASCII).decode()  # mostly far less to search
        if _INVISIBLE.search(wide):
            text = _INVISIBLE.sub("", text)
        for blank in set(_WIDE_BLANK.findall(wide)):
            text = text.replace(blank, " ")
    # Three times as fast as split and join, which make a string of every word.
    codes = np.maximum(np.frombuffer(f" {text}".encode(), np.uint8), _SPACE)
    is_shown = codes > _SPACE
    return codes[1:][is_shown[1:] | is_shown[:-1]].tobytes().decode().rstrip(" ")


def _fold_character(character: str) -> str:
    if _INVISIBLE.match(character):
        return ""
    plain = unicodedata.normalize("NFKD", character.translate(_LOOK_ALIKES))
    plain = _ACCENT.sub("", plain.translate(_CAPITAL_LOOK_ALIKES).casefold())
    plain = unicodedata.normalize("NFC", plain).translate(_LOOK_ALIKES)
    return "".join(map(_as_bytes, map(ord, plain[:3])))


def _as_bytes(code: int) -> str:
    if code < 0x80:
        return chr(code)
    low = chr(0x80 | code & 0x7F)
    return low if code < _FIRST_WIDE else chr(0x80 | code >> 7 & 0x7F) + low


class _Folded(dict[int, str]):
    """A table for str.translate, filled as characters are met."""

    def __missing__(self, code: int) -> str:
        folded = _fold_character(chr(code))
        if len(self) < _MAX_REMEMBERED:
            self[code] = folded
        return folded


_FOLDED = _Folded()


def _fold_run(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    return error.object[error.start : error.end].translate(_FOLDED).encode("latin-1"), error.end


# As an error handler it sees only what is not ASCII, and the rest is copied at the codec's speed.
codecs.register_error("filterd.fold", _fold_run)


def fold(text: str) -> bytes:
    """Each character is folded by itself, so pieces can be folded apart and then joined."""
    return text.encode("ascii", "filterd.fold").lower()
