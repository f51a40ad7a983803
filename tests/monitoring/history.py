"""A short history of mail and corrections, whose error rates can be worked out by hand."""

from tests.servers.daemon import sample, send
from tests.waiting import free_port, wait_until

# 6 passed and 5 flagged; then 3 of the flagged are called ham, and 1 of the passed spam.
HAM = [sample("meeting.eml") + b"%d\n" % number for number in range(6)]
SPAM = [sample("offer.eml") + b"%d\n" % number for number in range(5)]
FALSE_POSITIVE_RATIO = 3 / (6 - 1 + 3)
FALSE_NEGATIVE_RATIO = 1 / (5 - 3 + 1)


def proxy(hop, workers=1):
    """A port, and the config of a proxy on it."""
    port = free_port()
    return port, (
        f'[smtp]\nlisten = "127.0.0.1:{port}"\nrelay = "{hop.address}"\nworkers = {workers}\n'
    )


def send_mail(daemon, ports):
    """Spread over the ports, each message to a recipient of its own."""
    for number, raw in enumerate(HAM + SPAM):
        send(ports[number % len(ports)], raw, [f"user{number}@example.org"])
    believed = 'filterd_window_messages{class="ham"}', 'filterd_window_messages{class="spam"}'
    wait_until(lambda: tuple(map(daemon.metrics().get, believed)) == (6, 5))


def correct(daemon):
    options = []
    for number, (option, raw) in enumerate([*(("--ham", r) for r in SPAM[:3]), ("--spam", HAM[0])]):
        (path := daemon.folder / f"{number}.eml").write_bytes(raw)
        options += option, path
    daemon.run("train", *options)
