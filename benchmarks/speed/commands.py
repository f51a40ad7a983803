"""The commands, as whole processes, on one core unless stated."""

import sys

from benchmarks.load import flood, smtp_sink
from benchmarks.speed.workbench import best_seconds, report, timed
from tests.needs import need_program
from tests.servers.daemon import FILTERD, SAMPLES, Daemon


def _train_bogofilter(home, spam, ham):
    command = [need_program("bogofilter"), "-C", "-d", home]
    runs = [timed([*command, flag, "-B", folder]) for flag, folder in (("-s", spam), ("-n", ham))]
    return command, sum(seconds for seconds, _ in runs)


def score(bench):
    site = bench.site()
    bogofilter, _ = _train_bogofilter(bench.new_folder(), *bench.labelled(6000))
    count = bench.count(15_000)
    for name in ("spamassassin", "modern-spam"):
        folder = bench.folder(name, count)
        listing = "".join(f"{path}\n" for path in sorted(folder.iterdir())).encode()
        ours, theirs = best_seconds(
            ([FILTERD, "score", "--json", folder, "--config", site.config],),
            ([*bogofilter, "-TT", "-b"], listing),
            runs=5,
        )
        rates = f"{count / ours:,.0f} against {count / theirs:,.0f} a second"
        report(f"score {count:,} of {name}", f"{theirs / ours:.2f} times bogofilter ({rates})")


def train(bench):
    count = bench.count(100_000)
    spam, ham = bench.labelled(count)
    runs, peers = {"0": [], "0,1": []}, []
    for _ in range(3):  # the first also reads the files from disk
        for cores, figures in runs.items():
            config = Daemon(bench.new_folder()).config
            command = [FILTERD, "train", "--spam", spam, "--ham", ham, "--config", config]
            figures.append(timed(command, cores=cores))
        peers.append(_train_bogofilter(bench.new_folder(), spam, ham)[1])
    for cores, figures in runs.items():
        (ours, peak), theirs = min(figures), min(peers)
        times = f"{ours:.1f} s against {theirs:.1f} s, in {peak:.0f} MB"
        name = f"train on {count:,}, on cores {cores}"
        report(name, f"{theirs / ours:.2f} times bogofilter's speed ({times})")


def startup(bench):
    one = [FILTERD, "score", SAMPLES / "offer.eml", "--config", bench.site().config]
    numpy, *ours = best_seconds(
        ([sys.executable, "-c", "import numpy"],), ([FILTERD, "--help"],), (one,), runs=15
    )
    for name, seconds in zip(("--help", "score on one message"), ours, strict=True):
        report(name, f"{seconds / numpy:.2f} times `import numpy` ({seconds * 1000:.0f} ms)")


def _seconds_by_command(bench, count):
    """On a site with that many labels, and as many verdicts, of which the flagged are held."""
    with smtp_sink() as (next_hop, _):
        site = bench.site(count, next_hop, settings="central_quarantine = true")
        with site:
            flood(site.port, bench.on_the_wire("spamassassin", count))
        held = site.run("quarantine", "list").stdout.splitlines()[-1].split()[0]
        spam, ham = bench.labelled(count // 5)
        offer, backup = SAMPLES / "offer.eml", site.folder / "backup"
        commands = {
            "status": ["status"],
            "check": ["check"],
            "explain ID": ["explain", site.events("message")[0]["id"]],
            "train on one message": ["train", "--spam", offer],
            "train --forget": ["train", "--forget", offer],
            "quarantine list": ["quarantine", "list"],
            "quarantine release": ["quarantine", "release", held],
            "model list": ["model", "list"],
            "model rebuild": ["model", "rebuild"],
            "backup": ["backup", backup],
            "restore": ["restore", backup],
            "quarantine purge": ["quarantine", "purge", "--before", "0s"],
            "eval stream, on a fifth": ["eval", "stream", "--spam", spam, "--ham", ham],
            "model rollback": ["model", "rollback", "--since", "1d"],
        }
        return {
            name: timed([FILTERD, *command, "--config", site.config])[0]
            for name, command in commands.items()
        }


def growth(bench):
    usual = bench.count(5000)
    small, large = _seconds_by_command(bench, usual), _seconds_by_command(bench, 10 * usual)
    for name in small:
        report(
            f"{name}, at {usual:,} and {10 * usual:,}", f"{small[name]:.2f} s, {large[name]:.2f} s"
        )
