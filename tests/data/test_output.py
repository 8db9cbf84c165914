"""Tables read back as written, and an output path never costs anyone a file."""

import os
import zipfile

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from evenhand.errors import InputError
from evenhand.io.output.atomic import atomic_file, atomic_folder, check_folder, check_writable, write_table, write_text
from evenhand.io.readers.tables import read_factors, read_lists

SUFFIXES = [".parquet", ".csv", ".tsv", ".csv.gz", ".jsonl", ".json", ".arrow", ".xlsx", ""]
LISTS = pl.DataFrame(
    {"user": [1234567890123456789, -2, 3], "item": ["007", "NA", 'é, "x"\ny'], "rank": 1, "score": [1e-12, -0.1, 3.5]}
)


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.suffix != ".evenhand")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_table_reads_back_and_can_be_written_again(tmp_path, suffix):
    path = tmp_path / "new" / f"lists{suffix}"
    write_table(LISTS[:1], path)
    write_table(LISTS, path)
    assert_frame_equal(read_lists(path), LISTS, check_dtypes=False, check_exact=True)
    write_table(pl.DataFrame({"item": ["a"], "factors": [[-0.5, 2]]}, strict=False), path)
    assert read_factors(path, "item")[1].tolist() == [[-0.5, 2]]
    assert names(tmp_path) == ["new", f"new/lists{suffix}"]


@pytest.mark.parametrize("text", ["=1+1", "@SUM(A1)", "+A1", "-2+3", "{=1+1}", "mailto:a"])
def test_text_never_becomes_a_formula(tmp_path, text):
    lists = LISTS.with_columns(item=pl.lit(text))
    write_table(lists, tmp_path / "lists.xlsx")
    assert read_lists(tmp_path / "lists.xlsx")["item"][0] == text
    with zipfile.ZipFile(tmp_path / "lists.xlsx") as book:
        sheet = book.read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet
    assert b"<hyperlink" not in sheet
    if text[0] in "=@+-":
        for frame in (lists, LISTS.rename({"rank": text}), lists.cast({"item": pl.Categorical})):
            with pytest.raises(InputError, match=r"formula.*\.xlsx"):
                write_table(frame, tmp_path / "lists.csv")
    assert names(tmp_path) == ["lists.xlsx"]


PIECES = [*"01 .,-=e\"\n\r\t\0é'", "_x0041_", "<r>", "</r>", "000", "E+", "#N/A", "item", "::", "true", "\ufeff"]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join), min_size=1, max_size=3),
    st.sampled_from([".csv", ".tsv", ".xlsx", ".jsonl"]),
)
def test_any_id_reads_back_unchanged_or_is_refused(tmp_path_factory, ids, suffix):
    path = tmp_path_factory.getbasetemp() / f"any{suffix}"
    try:
        write_table(pl.DataFrame({"user": ids, "item": ids[::-1], "rank": 1}), path)
    except InputError:
        assert suffix != ".jsonl"
    else:
        assert read_lists(path).select("user", "item").cast(pl.String).rows() == list(zip(ids, ids[::-1], strict=True))


def test_a_table_too_long_for_a_sheet_or_in_no_known_format(tmp_path):
    with pytest.raises(InputError, match="1,048,575 rows"):
        write_table(pl.DataFrame({"user": pl.zeros(1_048_576, eager=True)}), tmp_path / "lists.xlsx")
    with pytest.raises(InputError, match="is written as"):
        write_table(LISTS, tmp_path / "lists.xls")


@pytest.mark.parametrize(
    "content",
    [
        LISTS.write_csv().encode(),
        LISTS.to_pandas().to_parquet(),
        b'{"tools": {"evenhand": 1}}',
        b"<html>About evenhand</html>",
        b"PAR1 cut short",
    ],
    ids=range(5),
)
def test_a_foreign_file_is_never_replaced(tmp_path, content):
    (tmp_path / "theirs").write_bytes(content)
    (tmp_path / "link").symlink_to(tmp_path / "theirs")
    for name in ("theirs", "link"):
        with pytest.raises(InputError, match="did not write it"):
            write_table(LISTS, tmp_path / name)
    assert (tmp_path / "theirs").read_bytes() == content


@pytest.mark.parametrize("attributes", [True, False])
def test_our_csv_is_ours_until_someone_edits_it(tmp_path, monkeypatch, attributes):
    if not attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    for rows in (1, 2, 3):
        with atomic_folder(tmp_path / "out") as staged:
            write_table(LISTS[:rows], staged / "lists.csv")
    write_table(LISTS[:1], tmp_path / "out/lists.csv")
    with (tmp_path / "out/lists.csv").open("a") as file:
        file.write("4,mine,1,0\n")
    with pytest.raises(InputError, match="changed since"):
        check_writable(tmp_path / "out/lists.csv")


def test_copies_of_our_marked_files_are_ours(tmp_path):
    write_table(LISTS, tmp_path / "a")
    page = b'<!doctype html>\n<html><head><meta name="generator" content="evenhand">'
    for content in ((tmp_path / "a").read_bytes(), b'{\n "evenhand": 1}', page):
        (tmp_path / "copy").unlink(missing_ok=True)
        (tmp_path / "copy").write_bytes(content)
        write_text("new", tmp_path / "copy")
        assert (tmp_path / "copy").read_text() == "new"


@pytest.mark.parametrize("make", ["touch", "mkdir"])
def test_an_empty_file_or_folder_is_free(tmp_path, make):
    for name in ("file", "folder"):
        getattr(tmp_path / name, make)()
    write_text("a", tmp_path / "file")
    with atomic_folder(tmp_path / "folder") as staged:
        write_text("b", staged / "inner/b")
    assert (tmp_path / "file").read_text() + (tmp_path / "folder/inner/b").read_text() == "ab"


def test_paths_of_the_wrong_kind(tmp_path):
    write_text("a", tmp_path / "file")
    for check, path in ((check_writable, ""), (check_writable, "file/below"), (check_folder, "file")):
        with pytest.raises(InputError, match="folder"):
            check(tmp_path / path)
    (tmp_path / "file").chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        check_writable(tmp_path / "file")


def test_links_permissions_and_pipes_stay_what_they_are(tmp_path):
    write_text("a", tmp_path / "file")
    (tmp_path / "file").chmod(0o640)
    (tmp_path / "link").symlink_to("file")
    write_text("b", tmp_path / "link")
    assert ((tmp_path / "file").read_text(), (tmp_path / "file").stat().st_mode & 0o777) == ("b", 0o640)
    source, sink = os.pipe()
    write_table(LISTS, f"/dev/fd/{sink}")
    assert os.read(source, 1000).decode() == LISTS.write_csv()
    os.close(source)
    os.close(sink)


def test_a_failure_leaves_everything_as_it_was(tmp_path):
    write_text("old", tmp_path / "out/a")

    def fail(context, name):
        with context as staged:
            (staged / name).write_text("half")
            raise KeyboardInterrupt

    for context, name in (
        (atomic_file(tmp_path / "out/a"), ""),
        (atomic_folder(tmp_path / "out"), "a"),
        (atomic_folder(tmp_path / "new/deeper"), "a"),
    ):
        with pytest.raises(KeyboardInterrupt):
            fail(context, name)
    assert (names(tmp_path), (tmp_path / "out/a").read_text()) == (["out", "out/a"], "old")


def test_foreign_files_in_an_output_folder_survive(tmp_path):
    def write(text, *files):
        with atomic_folder(tmp_path) as staged:
            for name in files:
                (staged / name).write_text(text)

    (tmp_path / "notes").write_text("mine")
    write("first", "a")
    write("second", "a")
    with pytest.raises(InputError, match="notes exists"):
        check_folder(tmp_path, ["a", "notes"])
    with pytest.raises(InputError, match="notes exists"):
        write("third", "a", "notes")
    assert {name: (tmp_path / name).read_text() for name in names(tmp_path)} == {"a": "second", "notes": "mine"}
