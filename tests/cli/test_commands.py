import json
import os
import re
import subprocess
import sys

import pytest

from filterd.cli.main import _with_subcommands, build_parser
from filterd.mail.message import read_message
from filterd.sources import read_path
from tests.needs import need_root
from tests.servers.daemon import SAMPLES, sample

NEWSLETTER, OFFER = SAMPLES / "newsletter.eml", SAMPLES / "offer.eml"


def scored(filterd, path=NEWSLETTER):
    return json.loads(filterd("score", "--json", path).out)


def test_every_command_and_option_has_help():
    for parser in _with_subcommands(build_parser()):
        assert parser.description, parser.prog
        assert all(action.help or action.choices for action in parser._actions), parser.prog


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["scor"], "invalid choice: 'scor'"),
        (["train"], "nothing to train on"),
        (["train", "--spam", OFFER, "--ham", "no\nwhere"], r"no\nwhere: No such file"),
        (["score", "nowhere"], "nowhere: No such file"),
        (["--config", "nowhere.toml", "status"], "nowhere.toml: No such file"),
        (["explain", "0" * 32], "no message with the id"),
        (["model", "rollback"], "say what to roll back"),
        (["model", "rollback", "--since", "01/02/2027"], "is not a time like"),
        (["quarantine", "purge"], "say what to purge"),
        (["quarantine", "release", "abc"], "no held message has the id abc"),
        (["restore", OFFER], "is not a filterd backup"),
        (["migrate"], "set store.url"),
    ],
)
def test_an_error_is_one_line(trained, args, complaint):
    status, out, err = trained(*args)
    assert (bool(status), out, err.count("\n")) == (True, "", 1)
    assert complaint in err


def test_an_untrained_filter_flags_nothing_and_says_so(filterd):
    status, out, err = filterd("score", "--json", OFFER)
    assert (status, json.loads(out)["action"]) == (0, "pass")
    assert "flags nothing yet" in err


def test_a_bad_path_costs_the_others_nothing(trained, tmp_path):
    (tmp_path / "evil\x1b[2J").write_bytes(sample("offer.eml"))
    status, out, _ = trained("score", "nowhere", tmp_path / "evil\x1b[2J")
    assert status == 1
    assert re.fullmatch(r"action +probability +path\n(tag|quarantine) .*evil\\x1b\[2J\n", out)


def test_scoring_leaves_heavy_libraries_alone(trained, site):
    command = [sys.executable, "-X", "importtime", "-m", "filterd", "score", OFFER]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "numpy" in imports
    assert not re.findall(r"\| +(sqlalchemy|scipy|asyncio|structlog|tqdm)$", imports, re.MULTILINE)


def test_a_correction_takes_counts_once_and_can_be_forgotten(trained):
    before = scored(trained)
    trained("train", "--ham", NEWSLETTER)
    after = scored(trained)
    assert (before["action"] != "pass", after["action"]) == (True, "pass")
    assert "1 of them changed nothing" in trained("train", "--ham", NEWSLETTER).out
    assert scored(trained) == after
    trained("train", "--forget", NEWSLETTER)
    assert scored(trained) == before
    assert "no message with the id" in trained("explain", before["id"]).err


def test_a_whole_mailbox_trains_and_shows_what_it_took(filterd, tmp_path):
    for folder, name in (("", "meeting"), (".Junk", "offer"), (".Trash", "newsletter")):
        for part in ("cur", "new", "tmp"):
            (tmp_path / "Maildir" / folder / part).mkdir(parents=True)
        (tmp_path / "Maildir" / folder / "cur" / "1:2,S").write_bytes(sample(f"{name}.eml"))
    _, out, err = filterd("train", "--mailbox", tmp_path / "Maildir")
    taken = re.findall(r"Maildir +(\w+) +(\w+) +(\d) of 1", out)
    assert sorted(taken) == [
        ("INBOX", "ham", "1"),
        ("Junk", "spam", "1"),
        ("Trash", "skipped", "0"),
    ]
    assert "it has 1 spam and 1 ham" in err


def test_explain_names_the_threshold_and_the_words(trained):
    out = trained("explain", OFFER).out
    assert re.search(r"spam probability of [\d.]+ is above the \w+ threshold of 0\.[59]\.", out)
    toward_spam = out.split("toward ")[1]
    words = [line.split()[-1].lower() for line in toward_spam.strip().splitlines()[1:]]
    assert sum(word in OFFER.read_text().lower() for word in words) >= 5
    toward_ham = trained("explain", SAMPLES / "meeting.eml").out.split("toward ")[2]
    assert re.search(r"^-0\.\d+ ", toward_ham, re.MULTILINE)


@pytest.mark.parametrize("layout", ["{offer} {padding}", "{padding} {offer}"])
def test_padded_spam_is_judged_and_explained_by_its_own_end(trained, tmp_path, layout):
    ham = (read_message(raw).text for _, raw in read_path(str(SAMPLES / "ham.mbox"), 10**6))
    header, _, offer = OFFER.read_text().partition("\n\n")
    body = layout.format(offer=offer * 2, padding=" ".join(ham)[:2500])
    (tmp_path / "padded.eml").write_text(f"{header}\n\n{body}")
    assert scored(trained, tmp_path / "padded.eml")["action"] != "pass"
    out = trained("explain", tmp_path / "padded.eml").out
    assert "One end of its text" in out
    assert "Corrections" not in out


def test_rolling_back_a_time_span(trained):
    before = scored(trained)
    listing = trained("model", "list").out
    assert re.search(r"^1 .* 15 +15 +30$", listing, re.MULTILINE)
    since = subprocess.check_output(["date", "+%FT%T.%6N"], text=True).strip()
    trained("train", "--ham", NEWSLETTER)
    assert trained("model", "rollback", "--since", since, "--dry-run").out.startswith(
        "Would roll back 1"
    )
    assert scored(trained) != before
    trained("model", "rollback", "--since", since)
    assert scored(trained) == before


@pytest.mark.parametrize("damage", [b"", b"not a model"])
def test_score_mends_a_damaged_snapshot(trained, site, damage):
    before = scored(trained)
    (site.state_dir / "model.npy").write_bytes(damage)
    assert scored(trained) == before


def test_a_backup_mends_a_damaged_database(trained, site, tmp_path):
    before = scored(trained)
    trained("backup", tmp_path / "backup")
    trained("train", "--ham", NEWSLETTER)
    (site.state_dir / "filterd.db").write_bytes(b"damaged" * 1000)
    assert "store cannot be read" in trained("status").out
    assert trained("restore", tmp_path / "backup").status == 0
    assert scored(trained) == before


def test_a_backup_replaces_only_a_backup(trained, tmp_path):
    (tmp_path / "precious").write_text("notes")
    assert "not an earlier backup" in trained("backup", tmp_path / "precious").err
    assert [trained("backup", tmp_path / "backup").status for _ in range(2)] == [0, 0]
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0


def test_state_is_private_and_stays_its_owners_when_root_trains(filterd, site):
    need_root("gives a folder to another user")
    site.state_dir.mkdir()
    os.chown(site.state_dir, 4321, 4321)
    filterd("train", "--spam", OFFER)
    found = {(path.stat().st_uid, path.stat().st_mode & 0o077) for path in site.state_dir.iterdir()}
    assert found == {(4321, 0)}
