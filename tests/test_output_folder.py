"""The rule for replacing files, on the folder alone. test_lost_files.py tries the commands."""

import contextlib
import json
import os
import tempfile
import uuid
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfpipe import files
from tfpipe.errors import InputError
from tfpipe.store.output_folder import OutputFolder

names = st.sampled_from(["a", "b", "d/a", "d/e/f"])
texts = st.sampled_from(["one", "two", "three"])
actions = st.one_of(
    st.tuples(st.just("user"), names, texts),
    st.tuples(
        st.sampled_from(["x", "y"]),
        st.dictionaries(names, texts),
        st.tuples(st.sets(names, max_size=1), st.integers(0, 9)),
    ),
)


def write(folder, contents):
    with folder.staging() as stage:
        for name, text in contents.items():
            files.write(str(stage / name), text)


def held(root):
    paths = {name: f"{root}/{name}" for name in ("a", "b", "d/a", "d/e/f")}
    return {name: files.read(path).decode() for name, path in paths.items() if files.exists(path)}


@pytest.mark.parametrize("is_remote", [False, True])
@settings(max_examples=80)
@given(st.lists(actions, max_size=8))
def test_only_what_a_kind_wrote_and_nobody_reads_is_replaced(is_remote, sequence):
    """Against a plain model of who owns each file. Some writes are killed between two files."""
    with tempfile.TemporaryDirectory() as local:
        root, written = f"ram://{uuid.uuid4().hex}" if is_remote else local, set()
        for who, what, detail in sequence:
            before = held(root)
            if who == "user":
                files.write(f"{root}/{what}", detail + " by hand")
                continue
            inputs, moves = detail
            kept = {n: t for n, t in before.items() if (who, n, t) not in written or n in inputs}
            paths = [f"{root}/{name}" for name in inputs]
            folder = OutputFolder(root, who, lambda paths=paths: paths)
            if any(kept.get(name, text) != text for name, text in what.items()):
                with pytest.raises(InputError, match="would be replaced"):
                    write(folder, what)
                assert held(root) == before
                continue
            written |= {(who, name, text) for name, text in what.items() if name not in kept}
            fates = [mock.DEFAULT] * moves + [KeyboardInterrupt]
            with (
                mock.patch.object(files, "move", wraps=files.move, side_effect=fates),
                contextlib.suppress(KeyboardInterrupt),
            ):
                write(folder, what)
                folder.remove_earlier()
                assert held(root) == kept | what
                written = {one for one in written if one[0] != who or one[1:] in held(root).items()}
            assert kept.items() <= held(root).items()


def test_a_link_in_place_of_a_file_or_to_an_input_is_kept():
    root = os.path.abspath("out")
    write(OutputFolder(root, "x"), {"a": "one", "b": "one", "c": "one"})
    os.symlink("out/a", "alias")
    os.remove("out/b")
    os.symlink("a", "out/b")
    OutputFolder(root, "x", lambda: ["alias"]).remove_earlier()
    assert [path.name for path in sorted(Path(root).glob("[!.]"))] == ["a", "b"]


def test_a_record_cannot_reach_outside_its_folder_and_a_damaged_one_owns_nothing():
    write(OutputFolder(os.getcwd(), "x"), {"mine": "one", "out/mine": "one"})
    (record,) = Path().glob(".tfpipe-*")
    content = json.loads(record.read_text())["files"]["mine"]
    forged = {"../mine": content, os.path.abspath("mine"): content}
    for text in (json.dumps({"format_version": 1, "files": forged}), "[1]", "{", '{"files": 3}'):
        Path("out", record.name).write_text(text)
        OutputFolder(os.path.abspath("out"), "x").remove_earlier()
        assert Path("mine").exists()
        assert Path("out/mine").exists()


def test_records_and_drafts_do_not_pile_up():
    Path(f".tfpipe-x-{'0' * 32}.draft/big").mkdir(parents=True)
    for text in ("one", "two"):
        folder = OutputFolder(os.getcwd(), "x")
        write(folder, {"a": text})
        write(folder, {"b": text})
        folder.remove_earlier()
    assert len(list(Path().glob(".*"))) == 1
