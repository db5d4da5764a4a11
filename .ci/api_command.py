"""Prints the names that the command accepts, one a line: flags, models, rules and cases."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator


def output(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def arguments(muslin: str, *path: str) -> Iterator[str]:
    name = " ".join(["muslin", *path])
    _, *sections = output(muslin, *path, "-h").partition("Usage: ")[2].split("\n\n")
    yield f"command {name}"
    for section in sections:
        if section.startswith("Commands:"):
            for child in sorted(set(re.findall(r"^  ([\w-]+)", section, re.M)) - {"help"}):
                yield from arguments(muslin, *path, child)
            continue
        flags = re.findall(r"^ {2}(-\w(?:, --[\w-]+)?| {4}--[\w-]+)( \[?<)?", section, re.M)
        for spellings, value in flags:
            for flag in set(spellings.strip().split(", ")) - {"-h", "--help"}:
                yield f"flag {name} {flag}{' VALUE' if value else ''}"


def names(muslin: str, kind: str, *path: str) -> list[str]:
    listed = json.loads(output(muslin, *path, "--json"))[f"{kind}s"]
    return [f"{kind} {each['name']}" for each in listed]


def main(muslin: str) -> None:
    for lines in (
        arguments(muslin),
        names(muslin, "model", "models"),
        names(muslin, "rule", "models", "rules"),
        names(muslin, "case", "repro"),
    ):
        print(*lines, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
