"""A suggested command, pasted into a shell, acts on the store that it was suggested for."""

import os
import re
import shlex
import subprocess
import sysconfig
from contextlib import closing

import pytest

from scrapy_history import History
from scrapy_history.cli.main import main
from scrapy_history.errors import StoreError
from scrapy_history.rules.commands import Commands
from scrapy_history.rules.history.cures import command
from scrapy_history.store.full_address import full_address
from scrapy_history.web.advice import marked_up
from scrapy_history.web.words import clip
from tests.support.project import environment
from tests.support.recording import Past, Run, listing
from tests.support.servers import Postgres
from tests.support.viewer import Visitor
from tests.support.viewer_process import served
from tests.support.waiting import wait_until

AWKWARD = "it's  a `store` $HOME"


def fill(address, second_day=40_000):
    """By default run 2 is dated in the future, for which the advice is to reject it."""
    with closing(Past(address)) as past:
        past.add(Run(1, listing({"a": 1})), Run(second_day, listing({"a": 2})))
    return address


def verdicts(address):
    with History.open(address) as history:
        return [run.verdict for run in history.runs()]


def paste(line, folder, **env):
    done = subprocess.run(
        line, shell=True, cwd=folder, env=environment() | env, capture_output=True, text=True
    )
    assert done.returncode == 0, (line, done.stderr)


def rejection(read):
    return wait_until(
        lambda: read().css("code.command::text").re_first(".* reject 2 .*", replace_entities=False),
        "the advice",
    )


@pytest.fixture
def project(project):
    """Its clock is the real one, since a shell knows nothing of the tests' own."""
    project.write("bot/settings.py", "import os\nBOT_NAME = 'bot'\nHISTORY_STORE = os.environ.get('STORE')\n")
    return project


@pytest.mark.parametrize("way", ["-s", "--store", "variable", "module", "default"])
def test_reject_from_the_page_rejects_the_run_of_the_viewers_store(project, tmp_path, way):
    meant, other = project.path / AWKWARD, project.store
    if way == "default":
        meant, other = other, meant
    fill(meant), fill(other, 2)
    project.module("live", f"HISTORY_STORE = {AWKWARD!r}")
    words = {"-s": ["-s", f"HISTORY_STORE={AWKWARD}"], "--store": ["--store", AWKWARD]}.get(way, [])
    env = {"variable": {"STORE": AWKWARD}, "module": {"SCRAPY_SETTINGS_MODULE": "bot.live"}}.get(way, {})
    with served(project, *words, env=env) as read:
        line = rejection(read)
    assert line.endswith(f" --store {shlex.quote(str(meant))}")
    if way in ("-s", "module"):  # the others give the same line as the first
        paste(line, tmp_path, STORE=str(other))
        assert (verdicts(meant)[1], verdicts(other)[1]) == ("rejected", "complete")


def test_a_url_keeps_its_options_and_takes_its_password_from_the_project(project, public_dir, tmp_path):
    (public_dir / "hba").write_text(
        "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 password\n"
    )
    with Postgres(hba_file=public_dir / "hba") as server:
        server.execute("CREATE ROLE ann LOGIN SUPERUSER PASSWORD 'hunter2'")
        url = fill(
            f"postgresql://ann:hunter2@/postgres?host=127.0.0.1&port={server.port}&sslpassword=hunter3"
        )
        project.write("bot/settings.py", f"HISTORY_STORE = {url!r}")
        with served(project) as read:
            line, page = rejection(read), read()
        assert "hunter" not in page.get()
        paste(line, tmp_path)
        assert verdicts(url)[1] == "rejected"
        with pytest.raises(StoreError, match="Set PGPASSWORD"):
            verdicts(full_address(url))


def test_a_url_says_what_the_environment_added_to_it(monkeypatch):
    for name, value in {"PGHOST": "/run/pg", "PGDATABASE": "other", "PGPASSWORD": "hunter2"}.items():
        monkeypatch.setenv(name, value)
    assert full_address("postgres:///shop?password=hunter2") == "postgresql:///shop?host=%2Frun%2Fpg"
    assert full_address("postgresql://?service=shop") == "postgresql://?service=shop"


def test_every_command_has_the_store_and_a_typed_cold_store_but_no_key(project):
    fill(project.path / "x")
    settings = ["HISTORY_STORE=x", "HISTORY_COLD_STORE=cold", "AWS_SECRET_ACCESS_KEY=hunter2"]
    with served(project, *(word for each in settings for word in ("-s", each))) as read:
        rejection(read)
        paths = ["", "item?dataset=shop&key=no", "items?dataset=shop&state=archived"]
        pages = [read(path) for path in paths]
    where = f" --store {project.path}/x -s HISTORY_COLD_STORE={project.path}/cold"
    for page in pages:
        lines = page.css("code.command::text").getall()
        assert lines and all(line.endswith(where) for line in lines), page.css("main").get()
        assert "hunter2" not in page.get()
    assert f"history current --dataset shop{where}" in pages[1].get()


def test_a_message_is_never_cut_into_another_command(tmp_path):
    message = f"Keys: a`b. Run `{command('reject', 2, dataset='x`y')}`, or `scrapy history log a; true`."
    with closing(Past(tmp_path)) as past, Visitor(past.store).client.application.test_request_context():
        shown = [list(marked_up(clip(message, most))) for most in range(1, len(message) + 1)]
    assert {part for pieces in shown for kind, part in pieces if kind == "command"} == {
        f"scrapy history reject 2 --dataset 'x`y' --store {tmp_path}",
        f"scrapy history log 'a;' true --store {tmp_path}",
    }
    others = [part for pieces in shown for kind, part in pieces if kind != "command"]
    assert [part for part in others if "scrapy history" in part] == []


def test_completing_twice_changes_nothing():
    once = Commands(AWKWARD).within("Run `scrapy history reject 2`.")
    assert Commands(AWKWARD).within(once) == once != "Run `scrapy history reject 2`."


def test_the_command_lines_advice_names_the_store_unless_it_is_the_default(project):
    meant, other = fill(project.path / "x"), fill(project.store)
    assert "`scrapy history reject 2`" in project.command("status").stdout
    [line] = re.findall(r"`(.* reject .*)`", project.command("status", "-s", "HISTORY_STORE=x").stdout)
    [status] = project.history("status", env={"STORE": "x"}, exit_codes=(1,))
    assert f"`{line}`" in " ".join(matter["fix"] for matter in status["attention"])
    paste(line, project.path, PATH=sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"])
    assert (verdicts(meant)[1], verdicts(other)[1]) == ("rejected", "complete")


def test_outside_a_project_the_advice_is_for_the_program_that_gave_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fill("my store")
    assert main(["status", "--store", "my store"]) == 1
    assert (
        f"`scrapy-history reject 2 --store {shlex.quote(f'{tmp_path}/my store')}`" in capsys.readouterr().out
    )
