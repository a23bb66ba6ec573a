"""The recipe for watching several shops, run from its own code blocks."""

import re
import shlex
from pathlib import Path

from example_project.shop.server import PORT, Shop
from tests.answers.test_summary_delivery import smtp  # noqa: F401

RECIPE = Path(__file__).resolve().parents[1] / "docs" / "watching-shops.md"


def test_the_recipe_mails_the_week_and_compares_the_shops(project, smtp):  # noqa: F811
    with Shop() as shop:
        text = RECIPE.read_text().replace(f"http://127.0.0.1:{PORT}", shop.url)
        code = dict(re.findall(r"```python\n# watch/(\S+)\n(.*?)```", text, re.DOTALL))
        project.add_settings(code.pop("settings.py"))
        for name, source in code.items():
            project.write(f"bot/{name}", source)
        [options] = re.findall(r"^MAIL_URL=mailtos://.*\?smtp=[^&]*&(.*)", text, re.MULTILINE)
        env = {"MAIL_URL": f"mailto://127.0.0.1:{smtp.server_address[1]}?smtp=127.0.0.1&{options}"}
        cron = re.findall(r"^\d+ +\d \* \* (\S)  cd \S+ && \.venv/bin/scrapy (.*)", text, re.MULTILINE)
        # Two of the nights will do, and then Monday the 10th.
        for day, weekday in ((1, "*"), (7, "*"), (10, "1")):
            shop.show(day)
            for place, command in enumerate(command for when, command in cron if when == weekday):
                project.spawn(*shlex.split(command), day=day - 1 / 8 + (place + 1) / 96, env=env).wait()

    [mail] = smtp.mails
    assert mail["To"] == "team@example.com"
    page = mail.get_body(["html"]).get_content()
    for words in (
        "north",
        "south",
        "Linen shirt",
        "XL",
        "€27.90",
        "-30.1%",
        "79,90 €",
        "Sold out",
        "Wool socks",
    ):
        assert words in page

    examples = re.findall(r"```console\n\$ scrapy history (.*?)\n(.*?)```", text, re.DOTALL)
    assert len(examples) == 2
    for command, shown in examples:
        result = project.command(*shlex.split(command), day=10)
        assert (without_times(result.stdout), result.stderr) == (without_times(shown), "")


def without_times(table):
    return re.sub(r"\d\d:\d\d:\d\d", "", table)
