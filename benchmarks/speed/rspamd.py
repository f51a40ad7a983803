"""One rspamd worker with no module but Bayes, and its Redis, on loopback."""

import asyncio
import re
import subprocess
from contextlib import ExitStack, contextmanager

from benchmarks.load import run_clients, running
from tests.needs import need_program
from tests.waiting import free_port, is_listening, wait_until

_CONFIG = """
logging {{ type = "file"; level = "error"; filename = "{home}/rspamd.log"; }}
options {{
  filters = "";
  disable_monitoring = true;
  allow_raw_input = true;
  words_decay = 600;
  url_tld = "/usr/share/rspamd/effective_tld_names.dat";
  dns {{ nameserver = ["127.0.0.1:{unused}"]; }}
  tempdir = "{home}";
  hs_cache_dir = "{home}";
  pidfile = "{home}/rspamd.pid";
}}
worker "normal" {{ count = 1; mime = true; bind_socket = "127.0.0.1:{scanner}"; }}
worker "controller" {{ secure_ip = "127.0.0.1"; bind_socket = "127.0.0.1:{controller}"; }}
classifier "bayes" {{
  backend = "redis";
  servers = "127.0.0.1:{redis}";
  new_schema = true;
  min_learns = 1;
  tokenizer {{ name = "osb"; }}
  statfile {{ spam = true; symbol = "BAYES_SPAM"; }}
  statfile {{ spam = false; symbol = "BAYES_HAM"; }}
}}
group "statistics" {{
  symbols {{ "BAYES_SPAM" {{ weight = 5; }} "BAYES_HAM" {{ weight = -3; }} }}
}}
actions {{ add_header = 6; reject = 15; }}
"""


def post_all(port, path, messages):
    """From the same number of clients as the SMTP load. Returns the seconds and the replies."""
    replies, messages = [], iter(messages)

    async def client():
        for message in messages:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"POST %b HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % (path, len(message)))
            writer.write(message)
            replies.append(await reader.read())
            writer.close()

    return run_clients(client), replies


def share_classified(replies):
    return sum(bool(re.search(rb"BAYES_(SPAM|HAM)", reply)) for reply in replies) / len(replies)


@contextmanager
def trained_rspamd(home, spam, ham):
    """Its scanning port, and its two servers' processes."""
    ports = {name: free_port() for name in ("scanner", "controller", "redis", "unused")}
    (home / "rspamd.conf").write_text(_CONFIG.format(home=home, **ports))
    redis = [need_program("redis-server"), "--bind", "127.0.0.1", "--save", ""]
    rspamd = [need_program("rspamd"), "--no-fork", "--insecure", f"--var=DBDIR={home}"]
    with ExitStack() as stack:
        processes = [
            stack.enter_context(running(command, cwd=home, stderr=subprocess.DEVNULL))
            for command in (
                [*redis, "--port", str(ports["redis"])],
                [*rspamd, "--config", home / "rspamd.conf"],
            )
        ]
        wait_until(lambda: is_listening(ports["controller"]) and is_listening(ports["redis"]), 300)
        post_all(ports["controller"], b"/learnspam", spam)
        post_all(ports["controller"], b"/learnham", ham)
        yield ports["scanner"], processes
