"""Charset names that mail programs write and the decoder, which has WHATWG's list, lacks."""

_KNOWN_AS = {
    "cp874": "windows-874",
    "cp932": "shift_jis",
    "cp936": "gbk",
    "cp949": "euc-kr",
    "cp950": "big5",
    "cp50220": "iso-2022-jp",
    "cp50221": "iso-2022-jp",
    "cp51932": "euc-jp",
    "iso-2022-jp-1": "iso-2022-jp",
    "iso-2022-jp-2": "iso-2022-jp",
    "iso-2022-jp-3": "iso-2022-jp",
    "iso-2022-jp-2004": "iso-2022-jp",
    "latin-1": "latin1",
}


def usual_name(charset: str) -> str:
    return _KNOWN_AS.get(charset.lower(), charset)
