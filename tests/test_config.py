import re

import msgspec
import pytest

from filterd.config import Config, is_allowed, load_config
from filterd.errors import FilterdError
from tests.needs import ROOT

SHIPPED = ROOT / "conf" / "filterd.toml"
RELAY = '[smtp]\nrelay = "127.0.0.1:26"\n'


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "filterd.toml").write_bytes(text.encode(encoding))
    return load_config(tmp_path / "filterd.toml")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("senario = 'tag'", "unknown setting 'senario'; did you mean 'scenario'"),
        (RELAY + "shadow = true", r"'smtp.shadow'; did you mean 'shadow', above any \[section\]"),
        ("scenario = 'delete'", "scenario: 'delete' is not one of tag, quarantine, reject"),
        ("[costs]\ntag = 0", r"costs.tag: Expected .* > 0"),
        ("[costs]\ntag = nan", "costs.tag: "),
        (RELAY + "workers = 'two'", "smtp.workers: Expected"),
        (RELAY + "listen = 'localhost'", "smtp.listen: 'localhost' is not HOST:PORT"),
        (RELAY + "listen = '0.0.0.0:25'", "smtp.listen: .* allowed_clients must be set"),
        (RELAY + "listen = '127.0.0.1:26'", "smtp.relay: .* own listen address"),
        (RELAY + "allowed_clients = ['mx']", "smtp.allowed_clients: 'mx' is not an IP address"),
        (RELAY + "deliver = 'Maildir'", "smtp: set either relay or deliver"),
        ("[maildir]\npaths = '/var/mail'", "maildir.paths: Expected"),
        ("[maildir]\njunk = '../Junk'", "maildir.junk: holds a character"),
        ('subject_prefix = "a\\nBcc: b"', "subject_prefix: holds a character"),
        ("always_pass = ['a@example.com']", "always_pass needs trusted_hop"),
        ("[recipients.'a@example.org']\ncosts = {tag = -1}", "recipients.*a@example.org.*costs"),
        (
            f"trusted_hop = 'mx'\nalways_pass = ['a']\n{RELAY}before_queue = true",
            "cannot work with",
        ),
        ("[store]\nurl = 'mysql://u:hush@db'", "store.url: must start with postgresql://$"),
        ("state_dir = 5", "state_dir: Expected a path"),
        ("scenario = tag", "not valid TOML.*line 1"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(tmp_path, text, complaint):
    with pytest.raises(
        FilterdError, match=f"^{re.escape(str(tmp_path))}/filterd.toml: .*{complaint}"
    ):
        load(tmp_path, text)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = SHIPPED.read_text()
    assert load(tmp_path, text.replace("\n", "\r\n"), "utf-8-sig") == load(tmp_path, text)
    with pytest.raises(FilterdError, match="save it as UTF-8"):
        load(tmp_path, text, "utf-16")


def test_paths_start_at_the_file(tmp_path):
    config = load(tmp_path, "state_dir = 'state'\n[maildir]\npaths = ['mail/*']")
    assert (config.state_dir, config.maildir.paths) == (tmp_path / "state", (f"{tmp_path}/mail/*",))
    assert config.smtp is None


def test_only_with_no_config_at_all_does_the_proxy_deliver_locally(tmp_path):
    config = load_config(None)
    assert config.smtp.deliver == config.state_dir / "Maildir"
    assert load(tmp_path, "state_dir = 'state'").smtp is None


def test_the_shipped_file_shows_every_setting_with_its_real_default(tmp_path):
    text = SHIPPED.read_text()
    without_examples = re.sub(r"Example:\n(#\S.*\n)+", "\n", text)
    uncommented = load(tmp_path, re.sub(r"(?m)^#(?=\S)", "", without_examples))
    assert uncommented == load(tmp_path, text + "[spamd]")

    settings = msgspec.to_builtins(uncommented, enc_hook=str)
    sections = [section for section in settings.values() if isinstance(section, dict)]
    names = [*Config.__struct_fields__, *(name for section in sections for name in section)]
    assert [name for name in names if not re.search(rf"(?m)^#?\[?{name}\b", text)] == []


def test_allowed_clients():
    assert is_allowed("::ffff:127.0.0.9", ("127.0.0.0/8",))
    assert not is_allowed("127.0.0.9", ("127.0.0.1", "::1"))
