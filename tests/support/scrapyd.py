"""A real scrapyd on loopback, with no scrapy.cfg in sight and a home of its own."""

import json
import shutil
import subprocess
import sys
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from tests.support.servers import Server
from tests.support.waiting import wait_until


class Scrapyd(Server):
    def command(self):
        (self.directory / "scrapyd.conf").write_text(
            f"[scrapyd]\nbind_address = 127.0.0.1\nhttp_port = {self.port}\n"
            "poll_interval = 0.1\nmax_proc = 2\n"
        )
        home = [f"HOME={self.directory}", f"XDG_DATA_HOME={self.directory / 'data'}"]
        return [shutil.which("env"), *home, sys.executable, "-m", "scrapyd", "--pidfile="]

    def call(self, name, data=None, headers=None):
        request = Request(f"http://127.0.0.1:{self.port}/{name}", data, headers or {})
        with build_opener(ProxyHandler({})).open(request) as response:
            answer = json.load(response)
        assert answer["status"] == "ok", answer
        return answer

    def deploy(self, source, version):
        build = [sys.executable, "setup.py", "--quiet", "bdist_egg", "--dist-dir", f"dist-{version}"]
        subprocess.run(build, cwd=source, check=True, capture_output=True)
        shutil.rmtree(source / "build")
        egg = next((source / f"dist-{version}").glob("*.egg")).read_bytes()
        parts = {"project": b"pricewatch", "version": version.encode(), "egg": egg}
        body = b"".join(
            b'--part\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % (name.encode(), value)
            for name, value in parts.items()
        )
        self.call(
            "addversion.json", body + b"--part--\r\n", {"Content-Type": "multipart/form-data; boundary=part"}
        )

    def schedule(self, spider, settings):
        pairs = [("project", "pricewatch"), ("spider", spider)]
        pairs += [("setting", f"{name}={value}") for name, value in settings.items()]
        return self.call("schedule.json", urlencode(pairs).encode())["jobid"]

    def cancel(self, job):
        self.call("cancel.json", urlencode({"project": "pricewatch", "job": job}).encode())

    def log(self, job):
        return "".join(file.read_text() for file in self.directory.glob(f"logs/*/*/{job}.log"))

    def wait(self, *jobs):
        def finished():
            return {job["id"] for job in self.call("listjobs.json?project=pricewatch")["finished"]}

        wait_until(lambda: finished() >= set(jobs), "scrapyd's jobs to end")
        for job in jobs:
            assert "ERROR" not in self.log(job), self.log(job)
