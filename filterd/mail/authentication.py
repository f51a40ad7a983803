"""What the trusted hop found out about a message's sender (RFC 8601).

Only the topmost Authentication-Results field that bears the trusted hop's name counts. That hop
must remove fields that forge its name (RFC 8601 5). Anything unclear counts as not authenticated.
"""

import re
from itertools import islice

from filterd.mail.headers import FOLDED_VALUE

_MAX_FIELDS = 20
_MAX_FIELD_BYTES = 8000

_RESULTS_FIELD = re.compile(rb"\n(?i:authentication-results)[ \t]*+:" + FOLDED_VALUE)
_FROM_FIELD = re.compile(rb"\n(?i:from)[ \t]*+:" + FOLDED_VALUE)
# A sender chooses what goes in comments and quoted strings, so they must not be read as results.
_QUOTED_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"?|\((?:[^()\\]|\\.|\([^()]*+\))*+\)?', re.S)
_RESULT = re.compile(r"\s*(spf|dkim|dmarc)\s*=\s*([a-z]+)")
_SIGNER = re.compile(r"\sheader\.(?:d|i|from)\s*=\s*(?:[^\s@]*@)?([\w.-]+)(?!\S)")
_ADDRESS = r"([^\s<>@,;:]+@[\w.-]+)"
_ONE_MAILBOX = re.compile(rf"\s*(?:[^<>@,;]*<{_ADDRESS}>|{_ADDRESS})\s*")


def read_authentication(header: bytes, trusted_hop: str) -> tuple[list[str], str]:
    """Results such as "dkim=pass", and the From address if they vouch for its domain."""
    address = _sole_author(header)
    results, is_aligned = [], False
    for clause in _trusted_clauses(header, trusted_hop.lower()):
        if result := _RESULT.match(clause):
            results.append(f"{result[1]}={result[2]}")
            if results[-1] in ("dkim=pass", "dmarc=pass"):
                # RFC 7489 3.1.1, strict alignment: the relaxed kind needs the public suffix list.
                is_aligned |= address.rpartition("@")[2] in _SIGNER.findall(clause)
    return results, address if is_aligned else ""


def _trusted_clauses(header: bytes, trusted_hop: str) -> list[str]:
    for field in islice(_RESULTS_FIELD.finditer(header), _MAX_FIELDS):
        hop, *clauses = _bare(field[1][:_MAX_FIELD_BYTES]).split(";")
        if hop.split()[:1] == [trusted_hop]:
            return clauses
    return []


def _sole_author(header: bytes) -> str:
    """The From address, unless there are several, which RFC 7489 6.6.1 leaves unauthenticated."""
    fields = [field[1] for field in islice(_FROM_FIELD.finditer(header), 2)]
    if len(fields) != 1 or len(fields[0]) > _MAX_FIELD_BYTES:
        return ""
    found = _ONE_MAILBOX.fullmatch(_bare(fields[0]).strip())
    return found[1] or found[2] if found else ""


def _bare(value: bytes) -> str:
    return _QUOTED_OR_COMMENT.sub(" ", value.decode(errors="replace").lower())
