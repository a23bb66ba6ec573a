"""Prints the lowest versions that setup.cfg allows, as pins. --check fails unless they are installed."""

import configparser
import re
import sys
from importlib.metadata import version
from pathlib import Path

DEVELOPERS_EXTRAS = {"test", "dev"}


def floors() -> dict[str, str]:
    config = configparser.ConfigParser()
    config.read(Path(__file__).parent.parent / "setup.cfg")
    extras = config["options.extras_require"]
    lists = [config["options"]["install_requires"], *(extras[x] for x in extras.keys() - DEVELOPERS_EXTRAS)]
    found = {}
    for requirement in filter(None, "\n".join(lists).splitlines()):
        match = re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)
        if not match:
            sys.exit(f"setup.cfg gives no lowest version in {requirement!r}: write it as name>=version")
        found[match[1]] = match[2]
    return found


def shortest(number: str) -> str:
    return re.sub(r"(\.0)+$", "", number)


if __name__ == "__main__":
    for name, floor in sorted(floors().items()):
        if "--check" not in sys.argv:
            print(f"{name}=={floor}")
        elif shortest(version(name)) != shortest(floor):
            sys.exit(f"{name} {version(name)} is installed, but setup.cfg allows {floor}")
