"""Results as a small HTML table. It has no pictures, as a notebook is shared more than a run."""

import html
from typing import Any

_COLUMNS = ("baseline", "candidate", "difference", "interval", "p_value")


def as_html(output_dir: str, summary: dict[str, Any]) -> str:
    header, *rows = _table(summary)
    lines = [_line("th", header), *(_line("td", row) for row in rows)]
    caption = html.escape(f"{summary.get('command', 'Results')}: {output_dir}")
    return f"<table><caption>{caption}</caption>{''.join(lines)}</table>"


def _table(summary: dict[str, Any]) -> list[list[Any]]:
    if not (metrics := (summary.get("recommended") or summary).get("metrics")):
        facts = [[name, one] for name, one in summary.items() if isinstance(one, int | float | str)]
        return [["entry", "value"], *facts]
    if all(isinstance(one, dict) for one in metrics.values()):
        rows = [[name, *map(one.get, _COLUMNS)] for name, one in metrics.items()]
        return [["metric", *_COLUMNS], *rows]
    single = summary.get("baseline") or summary.get("single_view", {}).get("metrics")
    columns = {"single view": single, "score": metrics} if single else {"score": metrics}
    if interval := summary.get("interval"):
        columns["95% interval"] = {interval["metric"]: interval["bounds"]}
    rows = [[name, *(column.get(name) for column in columns.values())] for name in metrics]
    return [["metric", *columns], *rows]


def _line(tag: str, cells: list[Any]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(_text(cell))}</{tag}>' for cell in cells)}</tr>"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return " to ".join(map(_text, value))
    return f"{value:.4f}" if isinstance(value, float) else "" if value is None else str(value)
