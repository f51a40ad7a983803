"""A spam filter that runs beside a mail server and learns from corrections."""
