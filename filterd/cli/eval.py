"""`filterd eval`: measuring on labelled mail. It never reads or changes the daemon's state."""

from filterd.cli import eval_lingspam, eval_pa_amu, eval_stream
from filterd.cli.arguments import Commands, add_command


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands,
        "eval",
        "measure filterd on labelled mail",
        "Each protocol trains models of its own, and leaves the daemon's untouched.",
    )
    protocols = parser.add_subparsers(title="protocols", metavar="PROTOCOL", required=True)
    for protocol in (eval_stream, eval_lingspam, eval_pa_amu):
        protocol.add_parser(protocols)
