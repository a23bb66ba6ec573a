"""Real servers on loopback, each a child process with a directory and a port of its own."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.waiting import TIMEOUT, wait_until


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed, and CI must not skip its tests", pytrace=False)
    pytest.skip(f"{what} is not installed")


def program(name, package=None):
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = os.pathsep.join(map(str, [*postgres, os.environ.get("PATH", ""), "/usr/sbin"]))
    return shutil.which(name, path=path) or missing(f"{name} (Debian's {package or name})")


class Server:
    unprivileged = False  # true of programs that refuse to run as root
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="scrapy-history-"))
        self.process = None
        self._user = {}
        if self.unprivileged and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        # Linux lets a server listen on a port that we have only bound, and hands it to nobody else meanwhile.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        if sys.platform != "linux":
            self._reservation.close()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        self._reservation.close()
        shutil.rmtree(self.directory)

    def command(self):
        raise NotImplementedError

    def ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @property
    def output(self):
        return (self.directory / "output").read_text(errors="replace")

    def start(self):
        command = [str(word) for word in self.command()]
        with open(self.directory / "output", "wb") as output:
            # Apache signals its whole process group as it stops.
            self.process = subprocess.Popen(
                command, cwd=self.directory, stdout=output, stderr=output, process_group=0, **self._user
            )
        wait_until(lambda: self.process.poll() is not None or self.ready(), f"{command[0]} to start")
        assert self.process.poll() is None, f"{command[0]} did not start:\n{self.output}"

    def stop(self, number=None):
        if self.process:
            self.process.send_signal(number or self.stop_signal)
            self.process.wait(TIMEOUT)

    def restart(self):
        self.stop()
        self.start()


class Postgres(Server):
    unprivileged = True
    stop_signal = signal.SIGINT  # SIGTERM would wait for its clients. SIGQUIT is a crash

    def __init__(self, **settings):
        super().__init__()
        self.settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"}
        self.settings |= {"lc_messages": "C", **settings}

    def command(self):
        data = self.directory / "data"
        if not data.exists():
            initdb = [program("initdb", "postgresql"), "--auth=trust", "--username=postgres", "--no-sync"]
            initdb += ["--encoding=UTF8", "--locale=C", data]
            subprocess.run(initdb, cwd=self.directory, check=True, stdout=subprocess.DEVNULL, **self._user)
        options = [f"--{name}={value}" for name, value in self.settings.items()]
        return [program("postgres", "postgresql"), "-D", data, "-p", self.port, *options]

    def ready(self):
        return "ready to accept connections" in self.output

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    @contextmanager
    def frozen(self, pids=None):
        """All its processes, or these, stand still. The kernel goes on accepting connections and bytes."""
        if pids is None:
            self.process.send_signal(signal.SIGSTOP)
            # Until the signal has landed, it may start another child.
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOWAIT)
            children = subprocess.check_output(["pgrep", "-P", str(self.process.pid)])
            pids = [*map(int, children.split()), self.process.pid]

        def send(number):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def create_database(self):
        name = f"test_{uuid.uuid4().hex}"
        # Most real databases don't sort text by code point, as SQLite does: tests should meet the difference.
        self.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


class PgBouncer(Server):
    """In front of all of a server's databases, and in session mode unless `settings` say otherwise."""

    unprivileged = True
    stop_signal = signal.SIGKILL  # what the others do depends on its version

    def __init__(self, postgres, **settings):
        super().__init__()
        self.postgres = postgres
        self.settings = {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        self.settings |= {"auth_type": "any", **settings}

    def command(self):
        lines = ["[databases]", f"* = host=127.0.0.1 port={self.postgres.port} user=postgres", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in self.settings.items()]
        (self.directory / "pgbouncer.ini").write_text("\n".join(lines))
        return [program("pgbouncer"), "pgbouncer.ini"]

    def url(self, direct):
        return direct.replace(f":{self.postgres.port}/", f":{self.port}/")


class Redis(Server):
    def command(self):
        return [program("redis-server"), "--bind", "127.0.0.1", "--port", self.port, "--save", ""]

    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"


class Access(NamedTuple):
    status: int
    size: int  # bytes of body sent
    path: str


class WebServer(Server):
    def __init__(self, root):
        super().__init__()
        self.root = Path(root).resolve()
        self.host = f"127.0.0.1:{self.port}"
        self._taken = 0

    def url(self, path="/"):
        return f"http://{self.host}{path}"

    @property
    def requests(self):
        lines = (line.split(" ", 2) for line in (self.directory / "access.log").read_text().splitlines())
        return [Access(int(status), int(size), path) for status, size, path in lines][self._taken :]

    def take_requests(self):
        """The requests since the last call."""
        taken = self.requests
        self._taken += len(taken)
        return taken


class Nginx(WebServer):
    def command(self):
        temporary = "".join(f"{name}_temp_path tmp;" for name in ("proxy", "fastcgi", "uwsgi", "scgi"))
        (self.directory / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid;
            events {{}}
            http {{
                client_body_temp_path tmp; {temporary}
                types {{ text/html html; text/css css; text/plain txt; application/xml xml; }}
                default_type application/octet-stream;
                log_format short '$status $body_bytes_sent $request_uri';
                access_log access.log short;
                gzip on;
                server {{ listen {self.host}; root "{self.root}"; }}
            }}
        """)
        return [program("nginx"), "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"]


class Apache(WebServer):
    unprivileged = True

    def ready(self):
        return "resuming normal operations" in self.output

    def command(self):
        apache = program("apache2")
        readable = subprocess.run(["test", "-r", self.root], cwd="/", **self._user).returncode == 0
        assert readable, f"Apache doesn't run as root and can't read {self.root}: use the public_dir fixture"
        modules = "\n".join(
            f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so"
            for name in ("mpm_event", "authz_core", "dir", "mime", "filter", "deflate")
        )
        (self.directory / "apache.conf").write_text(f"""
            {modules}
            ServerName 127.0.0.1
            Listen {self.host}
            PidFile apache.pid
            DefaultRuntimeDir .
            ErrorLog "|/bin/cat"
            CustomLog access.log "%>s %B %U%q"
            TypesConfig /etc/mime.types
            DocumentRoot "{self.root}"
            AddOutputFilterByType DEFLATE text/html text/plain text/css application/xml
        """)
        return [apache, "-d", self.directory, "-f", "apache.conf", "-DFOREGROUND"]
