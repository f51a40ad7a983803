"""Maildir folders: delivery, the watcher, and reading corrections from what users do."""
