"""Arrays in, scores out: no mail and no I/O."""
