"""The failures that filterd explains in one line instead of a traceback."""


class FilterdError(Exception):
    """Bad input or a broken surrounding. The text names the cause and is shown as it is."""


class StoreError(FilterdError):
    """The database cannot be used just now. Nothing was written, so it is safe to try again."""


def describe(error: BaseException) -> str:
    """One line on a failure. An unforeseen one may quote mail, so only its kind is given."""
    if isinstance(error, FilterdError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return type(error).__name__.removeprefix("_")
