import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import samples
from tfpipe import files
from tfpipe.config.data import DataOptions
from tfpipe.data import labels
from tfpipe.data.class_names import read_class_names
from tfpipe.data.opening import open_source
from tfpipe.data.spreadsheet import as_text, from_text
from tfpipe.errors import InputError
from tfpipe.store.tables import write_table

IDS = ["img/a.png", "img/b 1.jpg", "img/é.png"]
NAMES = ["cat", "dog", "great owl"]
ROWS = "img/a.png,dog\nimg/b 1.jpg,cat\nimg/é.png,great owl\n"
CLEAN = "path,label\n" + ROWS
PLACES = [1, 0, 2]


@pytest.fixture(autouse=True)
def _images(_in_a_scratch_folder):
    os.mkdir("img")
    for id_ in IDS:
        Path(id_).touch()


def read(text, labelled=True, **options):
    Path("table.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return open_source(DataOptions(data="table.csv", **options), labelled=labelled)


def column(*cells):
    return read("path;label\n" + "".join(map("{};{}\n".format, IDS, cells)))


def places(source, names=None, outputs=3, offset=0):
    return labels.classes(source, outputs, names, offset)[0].tolist()


def each_line(form):
    return "".join(form.format(*line.split(",")) + "\n" for line in CLEAN.splitlines())


FORMS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces around cells": each_line(" {} , {} "),
    "quotes": each_line('"{}", "{}"'),
    "trailing separators": each_line("{},{},,"),
    "label first": each_line("{1},{0}"),
    "pandas index": ",path,label\n"
    + "".join(f"{i},{r}\n" for i, r in enumerate(ROWS.splitlines())),
    "pandas index, saved twice": CLEAN.replace("path,label", ",Unnamed: 0,index,path,kind").replace(
        "img/", "0,0,0,img/"
    ),
    "paths as the pandas index": ",kind\n" + ROWS,
    "an index and trailing separators": ",photo,kind,\n"
    + ROWS.replace("img/", "0,img/").replace("\n", ",\n"),
    "an id before the paths": "ID,photo,kind\n" + ROWS.replace("img/", "7,img/"),
    "an id after the paths": "Image,Id\n" + ROWS,
    "a count line": "3\nkind\n" + ROWS,
    "header case": " PATH ,Label\n" + ROWS,
    "other names": "Image File,Class\n" + ROWS,
    "unknown names": "Foto,Tierart\n" + ROWS,
    "no header": ROWS,
    "no header under a title": "My pets\n" + ROWS,
    "no header under a comment": "# made by hand, in May\n" + ROWS,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,\n  \n"),
    "title": "Pets of 2024,\n,\n" + CLEAN,
    "title like a header": "Image\n" + CLEAN,
    "metadata like a header": "Name,My pets\nDate,May\n" + CLEAN,
    "excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "two files joined": CLEAN + CLEAN,
    "no extensions": CLEAN.replace(".png", "").replace(".jpg", ""),
    "windows separators": CLEAN.replace("img/", ".\\img\\"),
    "windows letter case": CLEAN.replace("img/", "IMG/").replace("a.png", "A.PNG"),
    "dot slash": CLEAN.replace("img/", "./img/"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    **{
        f"a last line {line}": f"{CLEAN}{line}\n\n"
        for line in ("3 rows", "(3 rows)", "Total: 3,", "Total,3", ",3 images", "3")
    },
    "a total and no extensions": CLEAN.replace(".png", "").replace(".jpg", "") + "Total,3",
    "notes of several lines": "path,label,note\n"
    + ROWS.replace("\n", ',"dark,\nimg/a.png, too\nlike a.png, b, ""c""\nx, y, z"\n'),
    "such notes first": "note,path,label\n,img/a.png,dog\n"
    + ROWS.split("\n", 1)[1].replace("img/", '"two\nlines",img/'),
    "repeated rows": CLEAN + "./img/a.png,dog\nimg\\a,dog\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it(form):
    source = read(FORMS[form])
    assert source.ids.tolist() == IDS
    assert source.stamps.all()
    assert places(source) == places(source, NAMES) == PLACES


def test_lists_with_spaces_or_one_column():
    source = read("img/a.png 2\nimg/é.png  0\n")
    assert (source.ids.tolist(), places(source)) == (["img/a.png", "img/é.png"], [2, 0])
    assert read("img/b 1.jpg\nimg/a.png\n", labelled=False).ids.tolist() == [IDS[1], IDS[0]]


def test_a_label_named_like_a_path_column_is_no_header():
    assert places(read(ROWS.replace("dog", "file"))) == PLACES
    assert places(read(FORMS["no extensions"].replace("dog", "file"))) == PLACES


def test_named_columns_and_another_folder():
    text = "id,Photo,age (years),site\n1,a.png,2,x\n2,é.png,0,y\n"
    options = {"image_dir": "img", "path_column": "photo"}
    source = read(text, **options, label_column="Age (years)", group_by="site")
    assert (source.ids.tolist(), places(source)) == (["a.png", "é.png"], [2, 0])
    assert source.groups["site"].values == ["x", "y"]
    source = open_source(DataOptions(data="table.csv", **options), labelled=False, all_columns=True)
    assert list(source.groups) == ["id", "age (years)", "site"]
    assert places(read("path,age,site\nimg/a.png,2,x\n", group_by="site")) == [2]


def test_a_missing_file_keeps_its_row_to_be_listed():
    source = read(CLEAN + "img/gone.png,cat\nnowhere/gone,cat\n")
    assert source.ids.tolist() == [*IDS, "img/gone.png", "nowhere/gone"]
    assert (source.stamps != 0).tolist() == [True] * 3 + [False] * 2


@pytest.mark.parametrize("name", ["total", "2", "image_2"])
def test_a_last_row_that_names_an_image_is_no_count(name):
    Path(f"img/{name}.png").touch()
    for options in ({}, {"image_dir": "img"}):
        assert len(read(f"id,label\na,0\né,1\n{name},2\n", **options)) == 3
    assert len(read("path\nimg/a.png\nimg/é.png\nimage_2\n", labelled=False)) == 3


def test_points_that_mark_decimals():
    for settling in ("0.125", "1.25", "1250.000", "1250"):
        targets = labels.targets(column("950", "1.250", settling), 1)
        assert targets.ravel().tolist() == [950, 1.25, float(settling)]
    commas = "path,price\nimg/a.png,{}\nimg/é.png,1.250\n".format
    for other in ("0.125", "2.500", "2"):
        assert labels.targets(read(commas(other)), 1).ravel().tolist() == [float(other), 1.25]
    with pytest.raises(InputError, match="decimals or thousands"):
        labels.targets(read(commas("950")), 1)


def test_an_id_without_extension_takes_its_own_case_and_must_be_unique():
    Path("img/A.png").touch()
    assert read("id,label\nimg/A,0\nimg/a,1\n").ids.tolist() == ["img/A.png", "img/a.png"]
    Path("img/a.jpg").touch()
    with pytest.raises(InputError, match=r"could be a\.jpg or a\.png"):
        read("id,label\nimg/a,0\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", r"table\.csv is empty"),
        ("path,label\n", "no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        ("one,two\n1,2\n", "no column of image paths"),
        ("path\nimg/a.png\n", "has no labels"),
        ("Unnamed: 0,path\n0,img/a.png\n", "has no labels"),
        ("id,photo\n1,img/a.png\n", "Which column.*id, photo"),
        ("path,class,target\nimg/a.png,1,x\n", "Which column.*path, class, target"),
        ("path,label\nz.png,0\n", "None of the files.*--image_dir"),
        (CLEAN + "img/a.png,cat\n", r"gives img/a\.png two labels: 'dog' and 'cat'"),
        (CLEAN + "img/a.png,1,5\n", "Line 5 .* more cells"),
        ("Title\n" + CLEAN + ",cat\n", "Line 6 .* no path"),
        ('path,label,note\nimg/a.png,0,"big\nimg/é.png,1,\n', "Line 2 .* stray quote"),
        ('path,label,note\nimg/a.png,0,"\nimg/b 1.jpg,1,"\n', "Line 2 .* stray quote.* line 3"),
        ('path,label,note\nimg/a.png,0,"big\nimg/é.png,1,5"\n', "Line 2 .* stray quote.* line 3"),
        ('id;label;note\rimg/a;0;"\rimg/b 1;1\rimg/é;1;"\r', "Line 2 .* stray quote.* line 4"),
        ('note,path,label\n,img/a.png,0\n",img/é.png,1\n",c.png,1\n', "Line 3 .* stray quote"),
        (CLEAN + "Total,4\n", "Line 5 .* count of 4 rows, but 3"),
    ],
)
def test_a_wrong_table_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "cells",
    [
        ("1", "0", "2"),
        ("1.0", "0,0", "02"),
        ("1.000000000000000000e+00", "0e0", "+2"),
        ("\uff11", "0", "2"),
    ],
)
def test_class_numbers_in_any_spelling(cells):
    assert places(column(*cells), outputs=20) == places(column(*cells), NAMES) == PLACES


def test_names_in_any_spelling():
    assert places(column("CAT", "cat", "Cat"), NAMES) == [0, 0, 0]
    assert places(column("Great_Owl", "great  owl", "\uff44og"), NAMES) == [2, 2, 1]
    assert places(column("A", "a", "b"), ["a", "A", "B"]) == [1, 0, 2]


def test_numbers_that_count_from_one():
    assert places(column(2, 1, 3), offset=-1) == PLACES
    assert places(column(2, 1, 3), ["1", "2", "3"]) == PLACES
    assert places(column(2, 1, 2), ["0", "1", "2"], offset=-1) == [1, 0, 1]


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        ((1, 2, 3), {}, r"é\.png has the label 3.* 0 to 2.*--label_offset=-1"),
        ((0, -1, 2), {}, r"b 1\.jpg has the label -1"),
        ((0, "", 2), {}, r"b 1\.jpg has no label"),
        ((0, "NaN", 2), {}, r"b 1\.jpg has the label 'NaN'"),
        ((0, "NaN", 2), {"names": NAMES}, r"b 1\.jpg has the label 'NaN'"),
        ((1, "1,000", 2), {"outputs": 1001}, "'1,000'"),
        (("2.5", "10.5", "0.5"), {}, "text order"),
        (("cat", "dgo", "cat"), {"names": NAMES}, r"b 1\.jpg .* 'dgo'.* Did you mean 'dog'"),
        (("cat", "dog", "cat"), {"names": ["cat", "cat", "dog"]}, "in --class_names 2 times"),
        (("cat", "dog", "cat"), {}, "2 classes .* model has 3"),
        (("cat", "dog", "Cat"), {"outputs": 2}, "'Cat' and 'cat' count as two"),
        (("cat", "dog", "eel"), {"offset": -1}, "--label_offset needs numbers"),
    ],
)
def test_a_wrong_label_names_its_image(cells, options, cause):
    with pytest.raises(InputError, match=cause):
        places(column(*cells), **options)


@pytest.mark.parametrize(
    "cells",
    [
        ("1.5", "-2", "1250"),
        ("1,5", "\u22122", "1250,0"),
        ("1,500", "-2,0", "1.25e3".replace(".", ",")),
    ],
)
def test_regression_targets(cells):
    assert labels.targets(column(*cells), 1).tolist() == [[1.5], [-2], [1250]]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (("1", "1,250", "2"), "decimals or thousands"),
        (("950", "1.000", "1.050"), "point may mark decimals or thousands"),
        (("2", "1.125", "-12.375"), "point may mark decimals or thousands"),
        (("1,5", "1.250", "2"), "others have decimal commas"),
        *[(("1", cell, "2"), "not a plain number") for cell in ("", "nan", "1_0", "1,250.5", "5%")],
    ],
)
def test_an_unclear_number_is_refused(cells, cause):
    with pytest.raises(InputError, match=rf"b 1\.jpg .*{cause}"):
        labels.targets(column(*cells), 1)


@pytest.mark.parametrize(
    "text",
    [
        "cat\ndog\ngreat owl\n",
        "\ufeffcat\r\ndog\r\ngreat owl",
        "\n Cat \n\nDOG\t\ngreat_owl\n\n",
        "0 cat\n1 dog\n2 great owl\n",
        "0,cat\n1,dog\n2,great owl\n",
        "n02123045 cat, tabby\nn02084071 dog\nn01622779 great owl, Strix nebulosa\n",
    ],
)
def test_a_class_list_as_people_save_it(text):
    Path("classes.txt").write_bytes(text.encode())
    assert places(read(CLEAN), read_class_names("classes.txt", 3)) == PLACES


def test_a_wrong_class_list_names_its_cause():
    Path("classes.txt").write_text("name\ncat\ndog\ngreat owl\n")
    with pytest.raises(InputError, match=r"classes\.txt has 4 names, but the model has 3"):
        read_class_names("classes.txt", 3)
    with pytest.raises(InputError, match=r"no file gone\.txt"):
        read_class_names("gone.txt", 3)
    with pytest.raises(InputError, match="must be a list"):
        read_class_names({"dog": 1, "cat": 0}, 2)


def test_a_table_that_tfpipe_wrote_reads_back():
    texts = ["=1+1", "'=1+1", "-a", "+a", "@a", "'a", " a", "a", "a\\b", '"a", b', "a\nb", "<b>"]
    ids = [f"{text}.png" for text in texts]
    for id_ in ids:
        files.write(f"out/{id_}", b"")
    write_table(Path("out/labels.csv"), {"path": np.array(ids), "label": np.array(texts)})
    cells = [cell for row in samples.read_csv("out/labels.csv") for cell in row.values()]
    assert not any(cell.startswith(tuple("=+-@ ")) for cell in cells)
    source = open_source(DataOptions(data="out/labels.csv"), labelled=True)
    assert source.ids.tolist() == ids
    assert places(source, texts, len(texts)) == list(range(len(texts)))


@given(st.text("'=+-@\t\r\n 1.a", max_size=6))
def test_a_cell_is_never_a_formula_and_reads_back(text):
    cell = as_text(text)
    assert from_text(cell) == text
    if cell.lstrip().startswith(tuple("=+-@")):
        assert np.isfinite(float(cell))
