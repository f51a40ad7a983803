import gzip

import pytest

from filterd.errors import FilterdError
from filterd.evaluation.corpora import read_folders, read_index, read_lingspam

LIMIT = 2**20
SPAM, HAM = b"Subject: buy\n\nnow\n", b"Subject: lunch\n\nat one\n"


@pytest.fixture
def index(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/an offer").write_bytes(SPAM)
    (tmp_path / "data/öğle").write_bytes(gzip.compress(HAM))
    return tmp_path / "index"


@pytest.mark.parametrize(
    "text",
    [
        "spam data/an offer\nham data/öğle",
        "\ufeffspam data/an offer\r\n\r\nham data/öğle\r\n\r\n",
        "# two messages\rSPAM\tdata/an offer \r  Ham   ./data/öğle\r",
        'spam "data\\an offer"\nham {folder}/data/öğle\n',
    ],
)
def test_an_index_as_people_save_it(index, text):
    index.write_bytes(text.format(folder=index.parent).encode())
    for path in (index, index.parent):
        entries = read_index(path, LIMIT)
        assert [(entry.is_spam, entry.read()) for entry in entries] == [(True, SPAM), (False, HAM)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (b"spam data/an offer\n\njunk data/x\n", "index:3: expected 'spam PATH'"),
        (b"ham\n", "index:1: expected"),
        (b"spam data/gone\n", "index:1: there is no file .*gone"),
        (b"spam " + b"x" * 9000, "index:1: there is no file"),
        ("spam data/an offer\n".encode("utf-16"), "save the index as UTF-8"),
        (b"spam data/an offer\n", "has no ham"),
        (b"", "has no spam"),
    ],
    ids=range(7),
)
def test_a_bad_index_is_named_with_its_line(index, text, complaint):
    index.write_bytes(text)
    with pytest.raises(FilterdError, match=complaint):
        read_index(index, LIMIT)


def subjects_in_order(folder, spam, ham):
    for label, messages in (("spam", spam), ("ham", ham)):
        (folder / label).mkdir()
        for number, headers in enumerate(messages):
            (folder / label / f"{number}").write_text(f"Subject: {label}{number}\n{headers}\n\n.\n")
    with read_folders([f"{folder}/spam"], [f"{folder}/ham"], LIMIT, pytest.fail) as entries:
        return " ".join(entry.read().split()[1].decode() for entry in entries)


def test_folders_are_merged_by_arrival_whatever_date_a_sender_claims(tmp_path):
    spam = [
        "Date: 1 Jan 1999 00:00 +0000\nReceived: by mx;\n 5 Mar 2024 10:00 +0000",
        "Date: 1 Mar 2024 10:00 +0000",
        "Date: 99 Foo 99999999999999999999 10:00",
    ]
    ham = ["Date: 5 Mar 2024 18:00 +0900", "Date: 6 Mar 2024 10:00 +0000"]
    assert subjects_in_order(tmp_path, spam, ham) == "spam1 spam2 ham0 spam0 ham1"


def test_undated_classes_are_interleaved(tmp_path):
    assert subjects_in_order(tmp_path, [""] * 2, [""] * 4) == "spam0 ham0 ham1 spam1 ham2 ham3"


def test_lingspam_with_a_part_missing_is_refused(tmp_path):
    with pytest.raises(FilterdError, match="is not Ling-Spam"):
        read_lingspam(tmp_path, LIMIT)
    (tmp_path / "part1").mkdir()
    (tmp_path / "part1/spmsga1.txt").write_bytes(SPAM)
    (tmp_path / "part1/3-1msg1.txt").write_bytes(HAM)
    with pytest.raises(FilterdError, match="part2 has no spam"):
        read_lingspam(tmp_path, LIMIT)
