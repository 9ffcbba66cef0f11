"""What the reports of `pseudo-label` and `study` both say."""

from collections.abc import Sequence
from typing import Any

from tfpipe.report import terminal
from tfpipe.report.page import Facts, Section, Table
from tfpipe.report.progress import say
from tfpipe.report.verdict import preprocessing_sentence, versions
from tfpipe.store.results import Results


def shared_cautions(summary: dict[str, Any]) -> list[str]:
    found = []
    for leak in summary["shared_images"]:
        fact = (
            f"{leak['images']:,} image(s) of --{leak['held_out']} are also in --{leak['also_in']}"
        )
        if not leak["trained_on"]:
            found.append(f"{fact}, on which choices were made.")
        elif leak["also_in"] == "data" and summary["command"] == "pseudo-label":
            found.append(f"Transductive: {fact}, so the scores do not speak for new images.")
        else:
            found.append(f"Transductive: {fact} with their labels, so the scores are too high.")
    if summary["unreadable"]:
        found.append(
            f"{summary['unreadable']:,} unreadable image(s) are left out; see unreadable.csv."
        )
    return found


def run_section(summary: dict[str, Any]) -> Section:
    timing = summary["timing"]
    facts = [
        ("model", summary["model"]),
        *((f"--{flag}", f"{count:,} images") for flag, count in summary["examples"].items()),
        ("views", ", ".join(summary["views"])),
        ("time", f"{timing['total_seconds']:.1f} s, with {timing['cpu_seconds']:.1f} s of CPU"),
        ("versions", versions(summary)),
    ]
    return Section("The run", [Facts(facts), preprocessing_sentence(summary), *summary["notes"]])


def show_findings(results: Results, tables: Sequence[Table], sentences: Sequence[str]) -> None:
    for table in tables:
        terminal.show_table(table)
    for sentence in [
        *sentences,
        preprocessing_sentence(results.summary),
        f"Ran on {', '.join(results.devices)}.",
    ]:
        say(sentence)
    say(f"Results are in {results.output_dir}")
