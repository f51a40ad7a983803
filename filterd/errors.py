"""The failures that filterd explains in one line instead of a traceback."""


class FilterdError(Exception):
    """Bad input or a broken surrounding. The text names the cause and is shown as it is."""


class StoreError(FilterdError):
    """The database cannot be used just now. Nothing was written, so it is safe to try again."""
