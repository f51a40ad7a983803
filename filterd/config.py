"""The settings, their defaults, and the reading of the TOML file that overrides them.

conf/filterd.toml documents each setting. A wrong one raises FilterdError, which names the file
and the setting.
"""

import difflib
import ipaddress
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, get_args

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from filterd.errors import FilterdError

Scenario = Literal["tag", "quarantine", "reject"]
KeptText = Literal["none", "flagged", "all"]
Count = Annotated[int, Meta(gt=0)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
HeaderText = Annotated[str, Meta(pattern=r"\A[ -~]*\Z")]
FolderName = Annotated[str, Meta(pattern=r"\A\.?[^./\x00-\x1f][^/\x00-\x1f]*\Z")]

LOOPBACK = ("127.0.0.0/8", "::1")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        found = re.fullmatch(r"(?:\[([^\]]+)\]|([^:\s\[\]]+)):(\d{1,5})", text.strip())
        if not found or int(found[3]) > 65535:
            raise ValueError(f'{text!r} is not HOST:PORT, such as "127.0.0.1:10025"')
        return cls(found[1] or found[2], int(found[3]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_allowed(client: str, networks: tuple[str, ...]) -> bool:
    """Whether a client's IP address lies in one of the networks."""
    address = ipaddress.ip_address(client)
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in ipaddress.ip_network(network, strict=False) for network in networks)


def _check_address(setting: str, text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise ValueError(f"{setting}: {error}") from None


def _check_networks(setting: str, networks: tuple[str, ...]) -> None:
    for network in networks:
        try:
            ipaddress.ip_network(network, strict=False)
        except ValueError:
            raise ValueError(f"{setting}: {network!r} is not an IP address or network") from None


def _check_listener(listen: str, allowed_clients: tuple[str, ...]) -> None:
    _check_networks("allowed_clients", allowed_clients)
    if not _check_address("listen", listen).is_loopback and allowed_clients is LOOPBACK:
        raise ValueError(f"listen: {listen} is off loopback, so allowed_clients must be set")


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Costs(Section, frozen=True):
    tag: Positive = 1
    quarantine: Positive = 9
    reject: Positive = 999


class Smtp(Section, frozen=True):
    listen: str = "127.0.0.1:10025"
    relay: str | None = None
    deliver: Path | None = None
    workers: Annotated[int, Meta(gt=0, le=256)] = 1
    before_queue: bool = False
    allowed_clients: tuple[str, ...] = LOOPBACK

    def __post_init__(self) -> None:
        _check_listener(self.listen, self.allowed_clients)
        if (self.relay is None) == (self.deliver is None):
            raise ValueError("set either relay or deliver, to say where mail goes next")
        if self.relay and _check_address("relay", self.relay) == Address.parse(self.listen):
            raise ValueError(f"relay: {self.relay} is filterd's own listen address")


class Spamd(Section, frozen=True):
    listen: str = "127.0.0.1:7830"
    allowed_clients: tuple[str, ...] = LOOPBACK
    allowed_teachers: tuple[str, ...] = LOOPBACK

    def __post_init__(self) -> None:
        _check_networks("allowed_teachers", self.allowed_teachers)
        if not self.listen.startswith("/"):
            _check_listener(self.listen, self.allowed_clients)


class Limits(Section, frozen=True):
    message_bytes: Count = 64 * 2**20
    recipients: Count = 1000
    connections: Count = 200
    idle_seconds: Positive = 300
    relay_seconds: Positive = 90
    scoring_seconds: Positive = 5


class Maildir(Section, frozen=True):
    paths: tuple[str, ...] = ()
    filter: bool = False
    junk: FolderName = ".Junk"
    learn_spam: FolderName = ".Learn.Spam"
    learn_ham: FolderName = ".Learn.Ham"
    other_junk: tuple[FolderName, ...] = ()
    other_trash: tuple[FolderName, ...] = ()


class Metrics(Section, frozen=True):
    listen: str = "127.0.0.1:9725"
    window_days: Count = 7

    def __post_init__(self) -> None:
        _check_address("listen", self.listen)


class Store(Section, frozen=True):
    url: str | None = None
    verdict_days: Count = 30
    keep_text: KeptText = "flagged"
    text_days: Count = 7
    labels_per_class: Count = 100_000

    def __post_init__(self) -> None:
        # The URL may hold a password, so the complaint does not quote it.
        if self.url is not None and not self.url.startswith(("postgresql://", "postgres://")):
            raise ValueError("url: must start with postgresql://")


class RecipientRule(Section, frozen=True):
    scenario: Scenario | None = None
    costs: dict[Scenario, Positive] = {}
    always_pass: tuple[str, ...] = ()


def _default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "filterd"


class Config(Section, frozen=True):
    state_dir: Path = field(default_factory=_default_state_dir)
    scenario: Scenario = "quarantine"
    shadow: bool = False
    central_quarantine: bool = False
    false_positive_budget: Annotated[float, Meta(gt=0, lt=1)] | None = None
    subject_prefix: HeaderText = ""
    trusted_hop: HeaderText = ""
    always_pass: tuple[str, ...] = ()
    costs: Costs = Costs()
    recipients: dict[str, RecipientRule] = {}
    smtp: Smtp | None = None
    spamd: Spamd | None = None
    limits: Limits = Limits()
    maildir: Maildir = Maildir()
    metrics: Metrics = Metrics()
    store: Store = Store()

    def __post_init__(self) -> None:
        rules: list[Config | RecipientRule] = [self, *self.recipients.values()]
        passes_senders = any(rule.always_pass for rule in rules)
        if passes_senders and not self.trusted_hop:
            raise ValueError("always_pass needs trusted_hop, or a forged From header could use it")
        if passes_senders and self.can_reject:
            raise ValueError(
                "always_pass cannot work with smtp.before_queue: the mail server has not yet"
                " checked the sender there, so anybody could forge its Authentication-Results"
            )
        if self.store.verdict_days < self.metrics.window_days:
            raise ValueError("store.verdict_days must be at least metrics.window_days")

    @property
    def can_reject(self) -> bool:
        return self.smtp is not None and self.smtp.before_queue

    @property
    def workers(self) -> int:
        return self.smtp.workers if self.smtp else 1


def load_config(path: Path | None) -> Config:
    """Read the file, or give the defaults for None. Every path in the result is absolute."""
    if path is None:
        trial = Smtp(deliver=_default_state_dir() / "Maildir")
        return _with_paths_from(Path.cwd(), Config(smtp=trial))
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _check_recipient_rules(path, settings.get("recipients"))
        config = msgspec.convert(settings, Config, dec_hook=_decode_path)
    except OSError as error:
        raise FilterdError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise FilterdError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise FilterdError(f"{path}: not valid TOML: {error}") from error
    except msgspec.ValidationError as error:
        raise FilterdError(f"{path}: {_describe(error)}") from error
    return _with_paths_from(path.absolute().parent, config)


def _check_recipient_rules(path: Path, rules: object) -> None:
    """One at a time, since msgspec would not say whose rule is wrong."""
    for name, rule in rules.items() if isinstance(rules, dict) else ():
        try:
            msgspec.convert(rule, RecipientRule)
        except msgspec.ValidationError as error:
            complaint = _describe(error)
            if complaint.startswith("unknown") and "." not in name:
                complaint += '; a name with a dot needs quotes, as in [recipients."example.org"]'
            raise FilterdError(f'{path}: [recipients."{name}"] {complaint}') from error


def _decode_path(_: type, value: object) -> Path:
    if not isinstance(value, str) or not value:
        raise ValueError("Expected a path in quotes")
    return Path(value)


def _with_paths_from(folder: Path, config: Config) -> Config:
    def absolute(path: Path | str) -> Path:
        return folder / os.path.expanduser(path)

    state_dir, smtp = absolute(config.state_dir), config.smtp
    paths = [str(absolute(pattern)) for pattern in config.maildir.paths]
    if smtp and smtp.deliver:
        smtp = replace(smtp, deliver=absolute(smtp.deliver))
    maildir = replace(config.maildir, paths=tuple(paths))
    return replace(config, state_dir=state_dir, smtp=smtp, maildir=maildir)


def _describe(error: msgspec.ValidationError) -> str:
    """Put msgspec's complaint in the terms of a TOML file."""
    complaint, _, place = str(error).partition(" - at `")
    place = place.rpartition("$")[2].strip(".`")
    prefix = f"{place}." if place else ""
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", complaint, re.DOTALL):
        return f"unknown setting {prefix + unknown[1]!r}{_suggestion(prefix, unknown[1])}"
    if complaint.startswith("Invalid enum value"):
        choices = get_args(KeptText if place == "store.keep_text" else Scenario)
        complaint = f"{complaint.split(maxsplit=3)[3]} is not one of {', '.join(choices)}"
    elif "matching regex" in complaint:
        complaint = "holds a character that is not allowed there"
    if re.match(r"[a-z_]+: ", complaint):
        return prefix + complaint
    return f"{place}: {complaint}" if place else complaint


def _suggestion(prefix: str, name: str) -> str:
    sections = (Costs, Smtp, Spamd, Limits, Maildir, Metrics, Store)
    known = [f"{s.__name__.lower()}.{setting}" for s in sections for setting in s.__struct_fields__]
    known += Config.__struct_fields__
    misplaced = [setting for setting in known if setting.rpartition(".")[2] == name]
    close = misplaced or difflib.get_close_matches(prefix + name, known, n=1, cutoff=0.8)
    if not close:
        return ""
    return f"; did you mean {close[0]!r}{'' if '.' in close[0] else ', above any [section]'}?"
