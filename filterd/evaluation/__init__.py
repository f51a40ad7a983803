"""Corpora, protocols, measures and reports."""
