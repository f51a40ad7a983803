"""The two papers' linear SVMs, from scikit-learn. Without it, fitting raises ImportError."""

import importlib.util
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from filterd.learners.batch import Model, TrainingSet

PLATT_FOLDS = 5  # as in LIBSVM


def can_run(learner: object) -> bool:
    needs_library = isinstance(learner, ProbabilisticSvm | UndersampledSvm)
    return not needs_library or importlib.util.find_spec("sklearn") is not None


class ProbabilisticSvm:
    """LIBSVM with C = 1, and Platt's sigmoid fitted by cross-validation. Scores are log-odds."""

    def fit(self, training: TrainingSet) -> Model:
        from sklearn.calibration import CalibratedClassifierCV
        from sklearn.model_selection import StratifiedKFold
        from sklearn.svm import SVC

        # The linear kernel as one matrix product is many times faster than LIBSVM's own.
        memory = training.examples.toarray().T
        folds = StratifiedKFold(PLATT_FOLDS, shuffle=True, random_state=0)
        svm = CalibratedClassifierCV(SVC(kernel="precomputed"), cv=folds, ensemble=False)
        svm.fit(training.examples @ memory, training.is_spam)
        return lambda examples: logit(svm.predict_proba(examples @ memory)[:, 1])


@dataclass(frozen=True)
class UndersampledSvm:
    """LIBLINEAR's default solver, on as many examples of each class as the smaller one has."""

    aggressiveness: float = 1.0  # C

    def fit(self, training: TrainingSet) -> Model:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        classes = (np.flatnonzero(training.is_spam), np.flatnonzero(~training.is_spam))
        random, size = np.random.default_rng(0), min(map(len, classes))
        rows = np.concatenate([random.choice(rows, size, replace=False) for rows in classes])
        kept = training.examples[rows]
        # LIBLINEAR takes 32-bit indices only.
        kept.indices, kept.indptr = kept.indices.astype(np.int32), kept.indptr.astype(np.int32)
        svm = LinearSVC(C=self.aggressiveness, dual=True, fit_intercept=False, random_state=0)
        with warnings.catch_warnings():
            # A C so large that the solver stops early is simply judged on validation.
            warnings.simplefilter("ignore", ConvergenceWarning)
            weights = svm.fit(kept, training.is_spam[rows]).coef_[0]
        return lambda examples: examples @ weights
