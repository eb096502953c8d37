import msgspec
import pytest
from dataset_files import write_text

from damm.pipeline.datasets.files import FileError, read_bytes, read_json, read_xml, read_yaml
from damm.pipeline.datasets.rows import RowError, parse_row, read_rows


class Empty(msgspec.Struct):
    pass


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY x "ha"><!ENTITY y "&x;&x;">]><a>&y;</a>', "declares entities"),
        ('<!DOCTYPE a [<!ENTITY x SYSTEM "other.txt">]><a>&x;</a>', "declares entities"),
        ('<!DOCTYPE a [<!ATTLIST b c CDATA "copied">]><a><b/><b/></a>', "declares entities"),
        ("<a>" * 40 + "</a>" * 40, "nested more than 32"),
        ("<a>\n\n<b></a>", r"a\.xml:3: is not valid XML"),
        ('<?xml version="1.0" encoding="gb2312"?><a/>', "save it as UTF-8"),
    ],
)
def test_xml_is_refused_rather_than_expanded(text, cause, tmp_path):
    with pytest.raises(FileError, match=cause):
        read_xml(write_text(tmp_path / "a.xml", text))


def test_yaml_runs_nothing_and_keeps_names_as_text(tmp_path):
    text = f"names: [no, on, 007]\nrun: !!python/object/apply:os.mkdir ['{tmp_path}/made']"
    assert read_yaml(write_text(tmp_path / "a.yaml", text))["names"] == ["no", "on", "007"]
    assert not (tmp_path / "made").exists()


def test_yaml_aliases_are_shared_not_copied(tmp_path):
    text = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    first, second = read_yaml(write_text(tmp_path / "a.yaml", text))["a59"]
    assert first is second


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a: 1\nb: 2\na: 3", ":3: .*repeated"), ("a: " + "[" * 600, "nested too deeply"), ("a: &a [*a]", "not valid")],
    ids=["repeated", "deep", "circular"],
)
def test_bad_yaml(text, cause, tmp_path):
    with pytest.raises(FileError, match=cause):
        read_yaml(write_text(tmp_path / "a.yaml", text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{\n"a":\nNaN}', ":3: .*NaN"), ('{"a":' + "[" * 101, "nested more than 100"), ("[]", "Expected `object`")],
    ids=["nan", "deep", "list"],
)
def test_bad_json(text, cause, tmp_path):
    with pytest.raises(FileError, match=cause):
        read_json(write_text(tmp_path / "a.json", text), Empty)


def test_the_limit_on_file_size(tmp_path):
    path = write_text(tmp_path / "a.txt", "12345")
    assert read_bytes(path, 5) == b"12345"
    with pytest.raises(FileError, match="larger than the limit"):
        read_bytes(path, 4)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,,3", "field 2 is empty"),
        ("1\t\t3", "field 2 is empty"),
        ("1 nan 3", "field 2 is 'nan'"),
        ("1 1_0 3", "field 2 is '1_0'"),
        ("1;1,234;3", "thousands separator"),
        ("0 0.1,0.2 0.3,0.4", "field 2 is '0.1,0.2'"),
    ],
)
def test_an_ambiguous_row_is_never_guessed(row, cause):
    with pytest.raises(RowError, match=cause):
        parse_row(row)


YOLO = ("category", "cx", "cy", "width", "height")
CORNER_AND_SIZE = ("left", "top", "width", "height", "score", "category")


@pytest.mark.parametrize(
    "first",
    ["car 0.5 0.5 0.1 0.1", "#N/A,20,30,40,1", "about 10,20,30,40", "car 5e-01 5e-01 1e-01 1e-01", "nan nan nan nan 0"],
)
def test_a_damaged_first_row_is_not_taken_for_a_title(first, tmp_path):
    assert read_rows(write_text(tmp_path / "a.txt", f"{first}\n1 2 3 4 5"), YOLO)[0] == (1, first)


@pytest.mark.parametrize(
    ("columns", "header", "cause"),
    [
        (YOLO, "class,xmin,ymin,xmax,ymax", "'xmin' stands where cx"),
        (YOLO, "class left top width height", "'left' stands where cx"),
        (YOLO, "# class x1 y1 x2 y2", "'x1' stands where cx"),
        (CORNER_AND_SIZE, "top,left,height,width,score,class", "'top' stands where left"),
        (CORNER_AND_SIZE, "cx,cy,w,h,score,class", "'cx' stands where left"),
    ],
)
def test_a_header_that_names_other_columns_is_not_skipped(columns, header, cause, tmp_path):
    with pytest.raises(FileError, match=f":1: the column {cause}"):
        read_rows(write_text(tmp_path / "a.txt", f"{header}\n0,0.1,0.1,0.5,0.5"), columns)


@pytest.mark.parametrize(
    ("columns", "header"),
    [
        (YOLO, "class x y w h"),
        (YOLO, "# Columns: class_id x_center y_center width height"),
        (YOLO, "# rows are class x y width height"),
        (YOLO, "class x1 y1 x2 y2 x3 y3"),
        (CORNER_AND_SIZE, "# left top width height score class"),
        (CORNER_AND_SIZE, "<bbox_left>,<bbox_top>,<bbox_width>,<bbox_height>,<score>,<object_category>"),
    ],
)
def test_a_fitting_header_is_skipped_with_or_without_rows(columns, header, tmp_path):
    assert read_rows(write_text(tmp_path / "a.txt", f"{header}\n1 2 3 4 5"), columns) == [(2, "1 2 3 4 5")]
    assert read_rows(write_text(tmp_path / "a.txt", header), columns) == []
