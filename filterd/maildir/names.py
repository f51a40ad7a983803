"""What the names in a Maildir++ tree mean: of a folder and of a message file.

Any name is accepted. A folder that is not known by name is an ordinary one, where mail is kept.
"""

import base64
import binascii
import re
import unicodedata
from typing import Literal

from filterd import config

INBOX = ""  # the inbox is the maildir's root; any other folder is a directory ".Name.Child" in it

# "own" is mail that the user wrote.
Role = Literal["kept", "junk", "trash", "own", "learn-spam", "learn-ham"]

_USUAL_NAMES: dict[Role, str] = {
    "junk": """junk, spam, junk e-mail, junk email, junk mail, junk-e-mail, bulk mail,
        spamverdacht, unerwünscht, courrier indésirable, indésirables, pourriel, pourriels,
        correo no deseado, no deseado, correo basura, correu brossa, posta indesiderata,
        indesiderata, lixo eletrônico, lixo eletrónico, e-mail de lixo, ongewenste e-mail,
        ongewenst, skräppost, søppelpost, uønsket e-post, uønsket mail, uønsket post, roskaposti,
        wiadomości-śmieci, niechciane, nevyžádaná pošta, nevyžiadaná pošta, levélszemét,
        e-mail nedorit, gereksiz, gereksiz e-posta, istenmeyen, istenmeyen e-posta, önemsiz,
        önemsiz e-posta, ανεπιθύμητα, ανεπιθύμητη αλληλογραφία, спам, нежелательная почта,
        небажана пошта, דואר זבל, البريد العشوائي, 迷惑メール, 垃圾邮件, 垃圾郵件, 스팸, 스팸함,
        스팸편지함, 정크 메일, thư rác""",
    "trash": """trash, bin, deleted, deleted items, deleted messages, expunged, papierkorb,
        gelöscht, gelöschte elemente, gelöschte objekte, corbeille, éléments supprimés, papelera,
        elementos eliminados, paperera, cestino, posta eliminata, lixeira, lixo, reciclagem,
        itens excluídos, itens eliminados, prullenbak, prullenmand, verwijderde items, papperskorg,
        papperskorgen, borttaget, borttagna objekt, papirkurv, slettede elementer, slettet post,
        roskakori, poistetut, kosz, elementy usunięte, koš, kôš, odstraněná pošta, kuka,
        törölt elemek, coș de gunoi, çöp, çöp kutusu, silinmiş öğeler, κάδος απορριμμάτων,
        διαγραμμένα, корзина, удаленные, удалённые, кошик, видалені, אשפה, المهملات, ゴミ箱,
        ごみ箱, 削除済みアイテム, 已删除, 已删除邮件, 废件箱, 垃圾桶, 刪除的郵件, 휴지통,
        지운 편지함, thùng rác""",
    "own": """sent, sent items, sent mail, sent-mail, sent messages, drafts, draft, outbox,
        templates, gesendet, gesendete elemente, gesendete objekte, entwürfe, envoyés,
        éléments envoyés, messages envoyés, brouillons, enviados, elementos enviados, borradores,
        inviata, posta inviata, bozze, enviadas, itens enviados, rascunhos, verzonden,
        verzonden items, concepten, skickat, utkast, sendt, sendte elementer, sendt post, kladder,
        lähetetyt, luonnokset, wysłane, elementy wysłane, kopie robocze, wersje robocze,
        odeslaná pošta, odeslané, koncepty, elküldött elemek, piszkozatok, gönderilmiş öğeler,
        gönderilenler, taslaklar, απεσταλμένα, πρόχειρα, отправленные, черновики, надіслані,
        чернетки, 送信済み, 送信済みアイテム, 送信済みトレイ, 下書き, 已发送, 已发送邮件, 草稿,
        草稿箱, 寄件備份, 보낸 편지함, 보낸편지함, 임시 보관함""",
}


def _folded(name: str) -> str:
    # Turkish capital İ folds to an i with a combining dot.
    return unicodedata.normalize("NFC", name).casefold().replace("i\u0307", "i").strip()


_USUAL_ROLES = {
    _folded(name): role for role, listed in _USUAL_NAMES.items() for name in listed.split(",")
}


def directory_of(setting: str) -> str:
    """The directory of a folder named in the config. An ASCII name is taken as it is on disk."""
    name = "." + setting.removeprefix(".")
    return name if name.isascii() else re.sub(r"&|[^ -~]+", _encode_run, name)


def shown_name(folder: str) -> str:
    """A folder's name as its user sees it."""
    return re.sub(r"&([A-Za-z0-9+,]*)-", _decode_run, folder.removeprefix(".")) or "INBOX"


def _encode_run(run: re.Match[str]) -> str:
    """Modified UTF-7, RFC 3501 section 5.1.3."""
    text = "" if run[0] == "&" else run[0]
    return f"&{base64.b64encode(text.encode('utf-16-be'), b'+,').decode().rstrip('=')}-"


def _decode_run(run: re.Match[str]) -> str:
    try:
        return base64.b64decode(run[1] + "==", b"+,").decode("utf-16-be") or "&"
    except (binascii.Error, UnicodeDecodeError):
        return run[0]


def usual_role(name: str) -> Role:
    return _USUAL_ROLES.get(_folded(name), "kept")


def role_of(folder: str, settings: config.Maildir) -> Role:
    """What a folder is for. A child has its parent's role: a deleted folder goes under Trash."""
    named: list[tuple[str, Role]] = [
        (settings.learn_spam, "learn-spam"),
        (settings.learn_ham, "learn-ham"),
        *((name, "junk") for name in (settings.junk, *settings.other_junk)),
        *((name, "trash") for name in settings.other_trash),
    ]
    path = _plain_path(folder)
    for setting, role in named:
        if f"{path}.".startswith(f"{_plain_path(directory_of(setting))}."):
            return role
    return usual_role(path.partition(".")[0])


def _plain_path(folder: str) -> str:
    return _folded(shown_name(folder)).removeprefix("inbox.")


def split_file_name(name: str) -> tuple[str, str]:
    """The part of a message file's name that never changes, and its flags."""
    base, _, info = name.partition(":")
    return base, info.removeprefix("2,")


def keyword_letters(name: str) -> set[str]:
    return {flag for flag in split_file_name(name)[1] if flag.islower()}
