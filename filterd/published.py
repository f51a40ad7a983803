"""The model as scoring sees it: the published snapshot, mapped anew whenever that changes."""

from pathlib import Path

from filterd.learners.scorer import MIN_EXAMPLES, Scorer
from filterd.mail.features import FEATURE_VERSION
from filterd.model import Learner, Model
from filterd.store import snapshot


class PublishedModel:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._fingerprint: snapshot.Fingerprint | None = None
        self._model: Model | None = None
        self.position = 0  # the last journal entry in the current model

    def current(self) -> Model:
        """Raises SnapshotError or OSError for a bad snapshot. With none, the model is empty."""
        fingerprint = snapshot.fingerprint(self._state_dir)
        if self._model is None or fingerprint not in (self._fingerprint, None):
            # A file that has just been published is sound, and checking it would hold up mail.
            last = self._fingerprint if self._model else None
            is_new_file = last and fingerprint and fingerprint.inode != last.inode
            self._model = None  # reading the map of a file that was cut short would crash
            if fingerprint is None:
                self._model = Learner().model()
            else:
                loaded = snapshot.load(self._state_dir, FEATURE_VERSION, verify=not is_new_file)
                self._model = Model.from_arrays(loaded.arrays)
                self.position = loaded.version.position
            self._fingerprint = fingerprint
        return self._model


def not_ready_note(model: Scorer) -> str:
    return (
        f"the model flags nothing yet: it has {model.spam_count} spam and {model.ham_count} ham"
        f" examples and needs {MIN_EXAMPLES} of each; run `filterd train --spam PATH --ham PATH`"
    )
