"""The running daemon: a supervisor, and the processes that it keeps alive."""
