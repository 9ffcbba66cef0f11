"""Results as a small HTML table. It has no pictures, as a notebook is shared more than a run."""

import html
from typing import Any

_COLUMNS = ("baseline", "candidate", "difference", "interval", "p_value")


def as_html(output_dir: str, summary: dict[str, Any]) -> str:
    header, *rows = _table(summary)
    lines = [_line("th", header), *(_line("td", row) for row in rows)]
    scope = ", on the held-out images" * ("recommended" in summary)
    caption = html.escape(f"{summary.get('command', 'Results')}{scope}: {output_dir}")
    return f"<table><caption>{caption}</caption>{''.join(lines)}</table>"


def _table(summary: dict[str, Any]) -> list[list[Any]]:
    if "corruptions" in summary:
        metric, clean = summary["metric"], {"corruption": "clean", "models": summary["models"]}
        rows = [
            [entry["corruption"], *(one["metrics"][metric] for one in entry["models"])]
            for entry in (clean, *summary["corruptions"])
        ]
        return [[metric, *(one["model"] for one in summary["models"])], *rows]
    if not (metrics := (summary.get("recommended") or summary).get("metrics")):
        facts = [[name, one] for name, one in summary.items() if isinstance(one, int | float | str)]
        return [["entry", "value"], *facts]
    if all(isinstance(one, dict) for one in metrics.values()):
        rows = [[name, *map(one.get, _COLUMNS)] for name, one in metrics.items()]
        return [["metric", *_COLUMNS], *rows]
    single = summary.get("baseline") or summary.get("single_view", {}).get("metrics")
    columns = {"single view": single, "score": metrics} if single else {"score": metrics}
    if interval := summary.get("interval"):
        others = summary.get("intervals") or {}
        columns["95% interval"] = others | {interval["metric"]: interval["bounds"]}
    classes = summary.get("confusion_matrix") or summary.get("per_class") or range(6)
    shown = [name for name in metrics if name != "top5" or len(classes) > 5]
    rows = [[name, *(column.get(name) for column in columns.values())] for name in shown]
    return [["metric", *columns], *rows]


def _line(tag: str, cells: list[Any]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(_text(cell))}</{tag}>' for cell in cells)}</tr>"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return " to ".join(map(_text, value))
    return f"{value:.4f}" if isinstance(value, float) else "" if value is None else str(value)
