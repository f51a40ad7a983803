"""The watcher on a thread, a service that only takes notes, and a user with a mail program."""

import itertools
import os
import re
import threading
import time

from filterd import config
from filterd.classifier import Judgement
from filterd.mail.message import read_message
from filterd.maildir.delivery import deliver
from filterd.maildir.watcher import watch
from filterd.verdict import Verdict
from tests.waiting import wait_until

_numbers = itertools.count()


def mail(subject, body="Hello.", headers=""):
    return f"{headers}From: a@example.net\nSubject: {subject}\n\n{body}\n".encode()


def subject_of(raw):
    return re.search(rb"^Subject: (.*?)\r?$", raw, re.MULTILINE)[1].decode()


def message_files(root):
    files = (path for path in root.rglob("*") if path.parent.name in ("new", "cur"))
    return sorted(path for path in files if path.is_file() and not path.is_symlink())


def contents(root, folder=""):
    """The subjects in a folder."""
    files = [*(root / folder).glob("new/*"), *(root / folder).glob("cur/*")]
    try:
        return sorted(subject_of(file.read_bytes()) for file in files)
    except FileNotFoundError:
        return contents(root, folder)


def drop(root, raw, folder="", part="new", flags=None, mtime=None, by=os.rename):
    """Deliver as a mail server of one's own would. Returns the file."""
    name = f"{time.time():.0f}.{next(_numbers)}.host" + ("" if flags is None else f":2,{flags}")
    draft, file = root / folder / "tmp" / name, root / folder / part / name
    draft.write_bytes(raw)
    if mtime:
        os.utime(draft, (mtime, mtime))
    by(draft, file)
    draft.unlink(missing_ok=True)
    return file


class NotingService:
    """Quarantines a subject that starts with "spam", and tags one that starts with "tagged"."""

    def __init__(self, settings):
        self.config = settings
        self.corrections = []
        self.records = []
        self.actions = {}

    def read(self, raw):
        return read_message(raw)

    def judge(self, raw, recipients):
        message = self.read(raw)
        kind = re.match("spam|tagged|", message.header("Subject"))[0]
        action = {"spam": "quarantine", "tagged": "tag", "": "pass"}[kind]
        return Judgement(Verdict(message.id, action, 0.0, {}), None)

    def record(self, judgement, source, recipients):
        self.records.append(judgement.verdict.action)
        self.actions[judgement.verdict.id] = judgement.verdict.action

    def recorded_action(self, message_id):
        return self.actions.get(message_id)

    def correct(self, message, label, mailbox, implied=False):
        self.corrections.append((message.header("Subject"), "implied" if implied else label))


class Watcher:
    """`with` runs it. It also watches a mailbox of its own, to tell when it has caught up."""

    def __init__(self, folder, *patterns, shadow=False, limits=None, **maildir):
        self._own = folder / "own"
        for part in ("cur", "new", "tmp"):
            (self._own / ".Learn.Ham" / part).mkdir(parents=True, exist_ok=True)
        (self._own / "new").mkdir(exist_ok=True)
        settings = config.Config(
            state_dir=folder / "state",
            shadow=shadow,
            limits=limits or config.Limits(),
            maildir=config.Maildir(paths=(*map(str, patterns), str(self._own)), **maildir),
        )
        self.service = NotingService(settings)
        self.is_running = False

    def start(self):
        time.sleep(0.02)  # file times lag the clock by a tick
        self._stopping = threading.Event()
        arguments = (self.service, self._stopping, lambda: None)
        self._thread = threading.Thread(target=watch, args=arguments, daemon=True)
        self._thread.start()
        self.is_running = True
        self.settle()
        return self.settle()

    def stop(self):
        self._stopping.set()
        (self._own / "new" / ".wake").touch()
        self._thread.join()
        self.is_running = False

    __enter__ = start

    def __exit__(self, *_):
        if self.is_running:
            self.stop()

    def settle(self):
        """Wait until all that has happened so far was handled, but for what has to wait."""
        subject = f"settle {next(_numbers)}"
        deliver(self._own, mail(subject), ".Learn.Ham")
        wait_until(lambda: (subject, "ham") in self.service.corrections)
        if not self._thread.is_alive():
            raise AssertionError("the watcher died")
        return self

    @property
    def corrections(self):
        if self.is_running:
            self.settle()
        return [each for each in self.service.corrections if not each[0].startswith("settle")]

    @property
    def labels(self):
        return {subject: label for subject, label in dict(self.corrections).items() if label}


class User:
    """Somebody new to the Dovecot, who knows messages by their subjects."""

    def __init__(self, dovecot):
        self.dovecot = dovecot
        self.address = f"user{next(_numbers)}@example.org"
        self.maildir = dovecot.maildir(self.address)
        self.imap = dovecot.imap(self.address)
        for folder in ("Junk", "Trash", "Archive"):
            self.imap.create(folder)
        self._select("INBOX")

    def receive(self, subject, headers=""):
        self.dovecot.deliver(self.address, mail(subject, headers=headers))

    def _select(self, folder):
        assert self.imap.select(f'"{folder}"')[0] == "OK"

    def _run(self, subject, folder, command, *arguments):
        self._select(folder)
        found = self.imap.uid("SEARCH", "UNDELETED", "SUBJECT", f'"{subject}"')[1][0].split()
        status, answer = self.imap.uid(command, found[-1].decode(), *arguments)
        assert status == "OK", answer
        return answer

    def subjects(self, folder):
        self._select(folder)
        answer = self.imap.uid("FETCH", "1:*", "(BODY.PEEK[])")[1]
        return sorted(subject_of(each[1]) for each in answer if isinstance(each, tuple))

    def fetch(self, subject, folder, items):
        return self._run(subject, folder, "FETCH", items)[0]

    def move(self, subject, source, target):
        self._run(subject, source, "MOVE", f'"{target}"')

    def copy(self, subject, source, target):
        self._run(subject, source, "COPY", f'"{target}"')

    def mark(self, subject, folder, flags, how="+"):
        self._run(subject, folder, "STORE", f"{how}FLAGS", f"({flags})")

    def delete(self, subject, folder):
        self.mark(subject, folder, "\\Deleted")
        self.imap.expunge()

    def copy_and_expunge(self, subject, source, target):
        self.copy(subject, source, target)
        self.delete(subject, source)
