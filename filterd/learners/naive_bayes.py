"""Naive Bayes over binary features, with Laplace's smoothing. Its scores are log-odds."""

import numpy as np

from filterd.learners.batch import Model, TrainingSet


class NaiveBayes:
    def fit(self, training: TrainingSet) -> Model:
        spam, ham = training.examples[training.spam], training.examples[training.ham]
        in_spam = (spam.sum(axis=0) + 1) / (spam.shape[0] + 2)  # P(Xᵢ = 1 | spam)
        in_ham = (ham.sum(axis=0) + 1) / (ham.shape[0] + 2)
        if_present = np.log(in_spam / in_ham)
        if_absent = np.log((1 - in_spam) / (1 - in_ham))
        with_none = np.log(spam.shape[0] / ham.shape[0]) + if_absent.sum()
        return lambda examples: with_none + examples @ (if_present - if_absent)
