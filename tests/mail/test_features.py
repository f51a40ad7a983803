import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filterd.mail.features import describe_features, extract_features
from filterd.mail.folding import on_one_line
from filterd.mail.message import read_message


def features(text, header="Subject: x"):
    return extract_features(read_message(f"{header}\n\n{text}".encode()))


def likeness(first, second):
    first, second = (set(features(text).indices.tolist()) for text in (first, second))
    return len(first & second) / len(first | second)


@pytest.mark.parametrize(
    "disguised",
    ["CHEAP PILLS", "сhеар рills", "ch\u200beap pi\xadlls", "ｃｈｅａｐ 𝐩𝐢𝐥𝐥𝐬", "chéäp pİlls"],
)
def test_disguised_letters_give_the_plain_features(disguised):
    assert np.array_equal(features(disguised), features("cheap pills"))


@given(st.text("aé語 \t\r\n\x00\xa0\u3000\u200b\xad"))
def test_text_is_put_on_one_line_as_split_and_join_would(text):
    shown = text.replace("\u200b", "").replace("\xad", "").replace("\x00", " ")
    assert on_one_line(text) == " ".join(shown.split())


def test_turkish_case_is_folded():
    assert np.array_equal(features("IŞIK İÇİN"), features("ışık için"))


@pytest.mark.parametrize(
    ("text", "related", "unrelated"),
    [
        ("今すぐ無料で登録してください", "会員は無料で登録できます", "明日の会議は三時に始まる"),
        ("получите бесплатный приз", "ваш бесплатный подарок", "завтра будет встреча"),
    ],
)
def test_shared_words_give_shared_features_in_any_script(text, related, unrelated):
    assert likeness(text, related) > 2 * likeness(text, unrelated)


def test_the_date_is_no_feature():
    assert np.array_equal(features("hi", "Date: 1 Jan 2002"), features("hi", "Date: 2 May 2027"))


def test_features_are_traced_to_their_words_links_and_fields():
    text = f"Ünique {'filler ' * 400} midway {'filler ' * 400} last http://shop.example/x"
    message = read_message(f"From: Ann <a@b.c>\nSubject: Hello\n\n{text}".encode())
    sources = {(field, text): indices for field, text, indices in describe_features(message)}
    assert {("from", "Ann <a@b.c>"), ("subject", "Hello"), ("link", "shop.example/x")} < {*sources}
    without = features(text.replace("midway", "filler")).indices
    assert np.setdiff1d(features(text).indices, without) == sources["text", "midway"]
