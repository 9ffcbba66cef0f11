"""Imports run down the table in BUILD_NOTES.md, and the seams are not gone around."""

import ast
import re

from tests.samples import ROOT
from tfpipe.config.tasks import TASKS

PACKAGE = ROOT / "tfpipe"
MODULES = sorted(PACKAGE.glob("*/**/*.py"))


def layers():
    table = (ROOT / "BUILD_NOTES.md").read_text().partition("| Package | Job |")[2]
    rows = table.partition("\n\n")[0].splitlines()[2:]
    return [re.findall(r"`(\w+)/`", row.split("|")[1]) for row in rows]


def nodes(path, *kinds):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kinds)]


def imported_packages(path):
    for node in nodes(path, ast.Import, ast.ImportFrom):
        start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        assert not getattr(node, "level", 0), path
        for alias in node.names:
            top, _, rest = (start + alias.name).partition(".")
            if top == "tfpipe" and rest and (PACKAGE / rest.partition(".")[0]).is_dir():
                yield rest.partition(".")[0]


def test_imports_run_down_the_table():
    depth = {name: at for at, row in enumerate(layers()) for name in row}
    assert depth.keys() == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    for path in [*MODULES, *PACKAGE.glob("[!_]*.py")]:
        own = path.relative_to(PACKAGE).parts[0]
        for other in imported_packages(path):
            assert other == own or depth[other] > depth.get(own, len(depth)), f"{path}: {other}"


def test_only_the_table_names_a_task():
    naming = {p for p in MODULES if any(n.value in list(TASKS) for n in nodes(p, ast.Constant))}
    assert naming == {PACKAGE / "config/tasks.py", PACKAGE / "store/version1.py"}


def test_nobody_asks_for_the_class_of_a_source_or_a_task():
    classes = re.compile("|".join([r"\w+Source", *(name.title() for name in TASKS)]))
    for path in MODULES:
        if "sources" not in path.parts and path.stem not in TASKS:
            assert not [n.id for n in nodes(path, ast.Name) if classes.fullmatch(n.id)], path
