"""The names by which a maildir and a recipient are known to be the same user."""

import re
from pathlib import Path


def mailbox_name(root: Path) -> str:
    """The user whose maildir this is: "user@domain" for .../domain/user/Maildir, else "user"."""
    home = root.parent if root.name.lower() in ("maildir", ".maildir") else root
    has_domain = "@" not in home.name and re.fullmatch(r"[\w-]+(\.[\w-]+)+", home.parent.name)
    return (f"{home.name}@{home.parent.name}" if has_domain else home.name).lower()


def mailbox_names(recipient: str) -> tuple[str, str]:
    """The mailboxes that a recipient may mean, the more exact first: user@domain, then user."""
    local, at, domain = recipient.lower().partition("@")
    user = local.partition("+")[0]
    return user + at + domain, user
