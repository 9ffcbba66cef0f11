import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import files
from tfpipe.config import flags
from tfpipe.config.commands import EvaluateOptions, ExportOptions, PreviewOptions
from tfpipe.config.flagfile import as_flagfile
from tfpipe.config.model_names import expand
from tfpipe.errors import InputError
from tfpipe.models.preprocessing import normalization

CLEAN = "--views=identity, rotate([10, -10])\n--label_offset=-1\n--adaptive\n--antialias=false\n"
PARSED = {
    "views": "identity, rotate([10, -10])",
    "label_offset": -1,
    "adaptive": True,
    "antialias": False,
}
VIEWS = PARSED["views"]


def read(text, *later):
    Path("my.flags").write_bytes(text.encode() if isinstance(text, str) else text)
    keywords = flags.parse(["--flagfile=my.flags", *later], EvaluateOptions)
    assert keywords.pop("read_from")[0] == os.path.abspath("my.flags")
    return keywords


def options(**keywords):
    return EvaluateOptions.of(keywords)


FORMS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "indented": CLEAN.replace("--", " \t--").replace("\n", "  \n\n"),
    "comments": "# it's --seed=1\n// --seed=2\n" + CLEAN.replace("\n", "  # not --seed=3\n"),
    "double quotes": CLEAN.replace(VIEWS, f'"{VIEWS}"# why'),
    "single quotes": CLEAN.replace(VIEWS, f"'{VIEWS}'"),
    "curly quotes": CLEAN.replace(VIEWS, f"\u201c{VIEWS}\u201d"),
    "flag value": CLEAN.replace("=", " ").replace("--adaptive", "--adaptive True"),
    "spaces around equals": CLEAN.replace("=", " = "),
    "one line": CLEAN.replace("\n", " "),
    "one line with single dashes": CLEAN.replace("\n--label", " -label"),
    "from a shell script": CLEAN.replace("\n", " \\\n"),
    "negated": CLEAN.replace("--antialias=false", "--noantialias"),
    "hyphens and capitals": CLEAN.replace("label_offset", "Label-Offset"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_flagfile_as_people_write_it(form):
    assert read(FORMS[form]) == PARSED


def test_a_later_flag_wins_and_flagfiles_nest():
    Path("base.flags").write_text("--seed=1\n--limit=5\n--adaptive\n")
    parsed = read("--limit=4\n--flagfile=base.flags\n--seed=2", "--seed", "3", "--adaptive", "no")
    assert parsed == {"seed": 3, "limit": 5, "adaptive": False}


def test_relative_paths_start_from_the_current_folder():
    files.write("configs/my.flags", "--data=my images#1\n")
    parsed = flags.parse(["--flagfile", "configs/my.flags"], EvaluateOptions)
    assert parsed["data"] == os.path.abspath("my images#1")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("--seed=1\nlimit=5", r"Line 2 of .*my\.flags is not a flag"),
        ("\u2013limit=5", "Line 1 .* not a flag"),
        ("--output_dir=out \u2013limit=5", "Line 1 .* not a flag"),
        ('--data="my" images', "Line 1 .* not a flag"),
        ('--output_dir="my run\n--limit=5', "Line 1 .* quote that is not closed"),
        ("--output_dir\n-limit=5", "--output_dir needs a value"),
        ("--limt=5", "no flag --limt. Did you mean 'limit'"),
        ("--limit=5.5", "whole number"),
        ("--limit=0", "at least 1"),
        ("--seed=4294967296", "at most 4294967295"),
        ("--adaptive=maybe", "true or false"),
        ("--merge=average", "cannot be 'average'"),
        ("--flagfile=my.flags", "includes itself"),
        ("--flagfile=gone.flags", r"no file .*gone\.flags"),
        ("--limit=5".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_flag_is_never_lost_in_silence(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("size", ["9x13", "9X13", "9 x 13", "9\u00d713", "9,13", "(9, 13)", "9 13"])
def test_a_size_in_any_spelling(size):
    assert read(f"--image_size={size}") == {"image_size": (9, 13)}


PIECES = [*"a #'\"[](),\\=*é\u201c\u201d\t\n\r$", " --seed=1", " -seed=1", " // ", " \u2013x="]
awkward = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


@given(awkward, awkward)
def test_run_flags_replay_awkward_values(path, name):
    name = f"{name}a".strip()
    settings = options(data=f"/nowhere/{path}", output_name=name, label_column=[name, "b"])
    assert EvaluateOptions.of(read(as_flagfile(settings.recorded()))) == settings


def test_run_flags_replay_from_another_folder(monkeypatch):
    models = ["run #1, best [2]/it's.keras", "b.h5", "nets.py"]
    for path in [*models, "ckpt/a,1.index"]:
        files.write(path, b"")
    here = os.getcwd()
    settings = options(
        model=[Path(models[0]), "*.h5", "nets.py:build", "pkg.nets:build", "hf://timm/a"],
        weights="ckpt/a,1",
        custom_objects="nets.py",
        normalize=(np.array([0.5, 0.4, 0.3]), (0.25,)),
        views=["identity", "rotate(10)\n* hflip"],
        view_weights=np.array([1, 1 / 3]),
        image_size=(9, 13),
        antialias=False,
        batch_size=3,
    )
    text = as_flagfile(settings.recorded())
    monkeypatch.chdir("ckpt")
    replayed = EvaluateOptions.of(read(text))
    local = [f"{here}/{path}" for path in (models[0], "b.h5", "nets.py:build")]
    assert expand(replayed.model.model) == [*local, "pkg.nets:build", "hf://timm/a"]
    assert expand(replayed.model.weights) == [f"{here}/ckpt/a,1"]
    assert replayed.model.custom_objects == f"{here}/nets.py"
    assert normalization(replayed.preprocessing.normalize) == normalization(
        settings.preprocessing.normalize
    )
    assert replayed.views.policy == settings.views.policy
    assert (
        replayed.preprocessing.image_size,
        replayed.preprocessing.antialias,
        replayed.run.batch_size,
    ) == ((9, 13), False, None)


def test_python_objects_are_named_in_comments():
    text = as_flagfile(
        options(model=object(), data=(np.zeros(3), [1]), class_names=["a", "b"]).recorded()
    )
    assert read(text) == {}
    assert text.count("was a Python object") == 3


@pytest.mark.parametrize(
    ("kind", "flag", "default", "inside"),
    [
        (ExportOptions, "export_dir", "exported", "out"),
        (PreviewOptions, "sheet", "preview.png", "out/preview.png"),
    ],
)
def test_output_dir_places_an_export_or_a_sheet_unless_it_is_a_flagfiles(
    kind, flag, default, inside
):
    Path("my.flags").write_text("--output_dir runs/mine\n--seed=1\n")

    def place(keywords):
        return os.path.relpath(kind.of(keywords).changed()[flag])

    assert place(flags.parse(["--flagfile=my.flags"], kind)) == default
    assert place(flags.parse(["--output_dir=out", "--flagfile=my.flags"], kind)) == inside
    assert place({"flagfile": "my.flags"}) == default
    assert place({"flagfile": "my.flags", "output_dir": Path("out")}) == inside
    assert place({"output_dir": "out", flag: "own.png"}) == "own.png"
