"""GitHub's Markdown, in which a user's text stays text."""

import re

from tfpipe.report.page import Table, short

# An underscore inside a word is no markup, and metrics' names stay readable.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
# GitHub finds mentions, issues, emoji and addresses in the rendered text, escaped or not.
_LINKED = re.compile(r"[@#:](?=\S)|www(?=\.)", re.IGNORECASE)


def escaped(value: object, most: int = 2000) -> str:
    text = _LINKED.sub("\\g<0>\N{ZERO WIDTH SPACE}", short(value, most))
    text = _MARKUP.sub(lambda found: f"&#{ord(found[0])};", text)
    return text.replace("\N{ZERO WIDTH SPACE}", "&#8203;")


def table(shown: Table) -> str:
    header, *rows = ([escaped(cell, 160) for cell in row] for row in [shown.header, *shown.rows])
    lines = [header, [":--", *["--:"] * (len(header) - 1)], *rows]
    return f"**{escaped(shown.title)}**\n\n" + "\n".join(f"| {' | '.join(x)} |" for x in lines)
