"""Text from mail or users, made safe to show."""


def printable(text: str) -> str:
    """The text with control characters, line ends and undecodable bytes as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
