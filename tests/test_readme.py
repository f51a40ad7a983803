import os
import re
import subprocess
from pathlib import Path

from tests.needs import ROOT, need_program
from tests.servers.daemon import FILTERD, SAMPLES, Daemon
from tests.waiting import free_port


def test_the_first_screen_leads_to_a_flagged_message_and_a_correction(tmp_path):
    need_program("curl")
    port = free_port()
    daemon = Daemon(tmp_path, f'[smtp]\nlisten = "127.0.0.1:{port}"\ndeliver = "var/Maildir"')
    (tmp_path / "samples").symlink_to(SAMPLES)
    steps = "".join(
        re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1:3]
    )
    steps = steps.partition("\n")[2].replace("10025", str(port))
    steps = steps.replace("9725", str(daemon.metrics_port))
    path = f"{Path(FILTERD).parent}:{os.environ['PATH']}"
    env = {"PATH": path, "FILTERD_CONFIG": str(daemon.config)}
    with daemon:
        shown = subprocess.check_output(["sh", "-ec", steps], cwd=tmp_path, env=env, text=True)
    assert re.search(r"X-Filterd-Action: (tag|quarantine)", shown)
    assert re.search(r"^pass .*newsletter.eml\n(tag|quarantine) .*offer.eml", shown, re.MULTILINE)
    assert shown.endswith("filterd_false_positive_ratio 1.0\n")


def test_every_link_in_the_docs_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name}: {name}#{anchor}"
