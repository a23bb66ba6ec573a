"""Running whole processes in turns, and putting their medians side by side."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[1]
MB = 1_000_000

# A child's peak memory starts at its parent's, so a tiny process stands between it and this one.
_LAUNCHER = """
import json, os, sys, time
began = time.perf_counter()
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
wall = time.perf_counter() - began
print(json.dumps({"cpu": usage.ru_utime + usage.ru_stime, "wall": wall, "memory": usage.ru_maxrss * 1024}))
sys.exit(os.waitstatus_to_exitcode(status))
"""

Sample = dict[str, float]


@dataclass(frozen=True)
class Bench:
    """What every comparison is given. `scale` shrinks the work, for a quick look."""

    folder: Path
    rounds: int
    scale: float
    data: Path

    def size(self, full: int) -> int:
        return max(10, round(full * self.scale))


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    at_most: float | None = None
    unit: str = "x"
    sides: Sequence[str] = field(default_factory=tuple)

    def __str__(self) -> str:
        missed = self.at_most is not None and self.value > self.at_most
        target = "" if self.at_most is None else f"{'MISSED' if missed else 'met'}: at most {self.at_most:g}"
        return (
            f"  {self.name:<58} {self.value:>8.3g} {self.unit:<5} {target:<22} {' against '.join(self.sides)}"
        )


def python(*argv: object, cwd: Path = ROOT, env: Mapping[str, str] | None = None) -> Sample:
    command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, *map(str, argv)]
    quiet = {"TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "", "RUNTIME__DLTHUB_TELEMETRY": "false"}
    # A peer that was installed without bytecode would otherwise be charged for compiling in every round.
    compiled = {"PYTHONDONTWRITEBYTECODE": ""}
    done = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | quiet | compiled | dict(env or {}),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode or "] ERROR: " in done.stderr:
        raise SystemExit(f"{argv} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout)


def history(*argv: object, cwd: Path = ROOT) -> Sample:
    """One `scrapy-history` command."""
    return python("-c", "from scrapy_history.cli.main import main; raise SystemExit(main())", *argv, cwd=cwd)


def in_turns(rounds: int, sides: Mapping[str, Callable[[], Sample]]) -> dict[str, Sample]:
    """The median of each measure. Sides take turns, in the order given, so a slow minute hits them alike."""
    samples: dict[str, list[Sample]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, run in sides.items():
            samples[name].append(run())
    return {name: {key: median(s[key] for s in runs) for key in runs[0]} for name, runs in samples.items()}


def ratio(name: str, ours: Sample, theirs: Sample, measure: str, at_most: float | None = None) -> Figure:
    unit, divisor = ("MB", MB) if measure in ("memory", "bytes") else ("s", 1)
    sides = [f"{side[measure] / divisor:.3g} {unit}" for side in (ours, theirs)]
    return Figure(name, ours[measure] / theirs[measure], at_most, sides=sides)


def size_on_disk(store: Path) -> int:
    return sum(file.stat().st_size for file in store.glob("*.sqlite*"))
