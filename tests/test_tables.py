import csv
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from jaxrbf.data.columns import read_column, to_numbers
from jaxrbf.data.tables import Reading, read_table, refuse_overwrite, write_csv

CLEAN = "x,site,y\n1.5,Zürich,2\n2.5,None,\n3.5,Bern,4\n"
EXPECTED = pd.DataFrame({"x": [1.5, 2.5, 3.5], "site": ["Zürich", "None", "Bern"], "y": [2, np.nan, 4]})
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def assert_expected(frame):
    found = frame.reset_index(drop=True).convert_dtypes()
    pd.testing.assert_frame_equal(found, EXPECTED.convert_dtypes(), check_dtype=False)


def written(folder, content, name="data.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN.encode("utf-8-sig"), {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\n\n"), {}),
        (CLEAN.replace("2\n", "2\n,,\n") + ",,\n", {}),
        (CLEAN.replace("\n", ",,\n"), {}),
        (CLEAN.replace(",", ", "), {}),
        (CLEAN.replace(",\n", ",n/a\n"), {}),
        (EUROPEAN, {"sep": ";", "decimal": ","}),
        (EUROPEAN, {"sep": ";"}),
        (EUROPEAN, {}),
        (EUROPEAN.replace(";\n", "\n"), {}),
        (EUROPEAN.replace(";", "\t"), {}),
        (EUROPEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", "|"), {}),
        (CLEAN.replace(",", "  ").replace("  \n", "\n"), {"sep": "space"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16", "sep": "tab"}),
        ("Survey\n\n" + CLEAN, {"skip": 2}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_text_files_as_people_save_them(tmp_path, content, options):
    assert_expected(read_table(written(tmp_path, content), Reading(**options)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        ("Survey\nx,2023,2024\n1,2,3\n", "--skip"),
        (CLEAN + "a,b,c,d\n1,2,3,4\n", "line 5"),
        (EUROPEAN + "4,5;Bern;5;6\n", "line 5"),
        ("x\n1,5\n2,5\n", "more fields"),
        (CLEAN.replace("1.5", "1,5"), "more fields"),
        (CLEAN.replace("3.5", "3,5"), "line 4"),
        (CLEAN[:-5] + "\0" * 5, "damaged"),
        ("", "is empty"),
        ("\n\n", "is empty"),
        ("x,y\n", "no rows"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(written(tmp_path, content))


@pytest.mark.parametrize("table", [CLEAN, EUROPEAN, CLEAN.replace(",", "\t")])
@pytest.mark.parametrize(
    "title",
    [
        "Survey",
        "Survey\n",
        "Survey{0}{0}\n{0}{0}",
        "Survey\nYear{0}2024",
        "Survey, a, b, c; d\n",
        '"Survey\nof 2024"',
    ],
)
def test_a_title_is_passed_over_and_pointed_out(tmp_path, title, table):
    with pytest.warns(UserWarning, match="passed over 'Survey"):
        frame = read_table(written(tmp_path, title.format(table[1]) + "\n" + table))
    assert_expected(frame)
    assert list(frame.index) == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("x;y\n1,5;2,5\n3,5;4,5\n", {"x": [1.5, 3.5], "y": [2.5, 4.5]}),
        ("x, m;y, kg\n1,5;2,5\n3,5;4,5\n", {"x, m": [1.5, 3.5], "y, kg": [2.5, 4.5]}),
        ("x;y\n1,234;0,125\n", {"x": [1.234], "y": [0.125]}),
        ("x;y\n1.234;2.5\n", {"x": [1.234], "y": [2.5]}),
        ("x;y\n1234;2\n", {"x": [1234], "y": [2]}),
        ("x\ty\n1.234\t2\n", {"x": [1.234], "y": [2]}),
        ("a;b\nu;v\n", {"a": ["u"], "b": ["v"]}),
        ('a;y\n"5"" pipe";1\n"u,v,w";2\n', {"a": ['5" pipe', "u,v,w"], "y": [1, 2]}),
        ("a;b,y\nu;v;w,1\nu;v;w,2\n", {"a;b": ["u;v;w"] * 2, "y": [1, 2]}),
        ("a,y\n#1,1\n'b,2\n", {"a": ["#1", "'b"], "y": [1, 2]}),
        ("x,a,b\n,u,v\n1,u,v\n", {"x": [np.nan, 1], "a": ["u", "u"], "b": ["v", "v"]}),
        (",a\nr,u\ns,1\n", {"Unnamed: 0": ["r", "s"], "a": ["u", "1"]}),
        ("a,y\nu\x1fv,1\n", {"a": ["u\x1fv"], "y": [1]}),
        ("a;y\nu,v,w;1\nu,v,w;2\n", {"a": ["u,v,w"] * 2, "y": [1, 2]}),
        ("x; m\n1.5\n2.5\n", {"x; m": [1.5, 2.5]}),
        ("a\nu;v\nw\n", {"a": ["u;v", "w"]}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_files_that_could_mislead_a_sniffer(tmp_path, content, columns):
    frame = read_table(written(tmp_path, content)).reset_index(drop=True)
    pd.testing.assert_frame_equal(frame, pd.DataFrame(columns).convert_dtypes())


@pytest.mark.parametrize("mark", ".,")
def test_thousands_are_never_taken_for_decimals(tmp_path, mark):
    path = written(tmp_path, f"x;y\n987;1\n1{mark}234;2\n")
    with pytest.raises(ValueError, match=r"'x', row 2: '1.234' has a mark for decimals or for thousands"):
        to_numbers(read_table(path)["x"])
    assert list(to_numbers(read_table(path)["y"])) == [1, 2]
    assert list(read_table(path, Reading(decimal=mark))["x"]) == [987, 1.234]
    other = ".,".replace(mark, "")
    with pytest.raises(ValueError, match="not a plain number"):
        to_numbers(read_table(written(tmp_path, f"x;y\n987;1{other}5\n1{mark}234;2\n"))["x"])


def test_a_stray_point_does_not_turn_thousands_into_decimals(tmp_path):
    frame = read_table(written(tmp_path, "section;x;y\n1.1;1.234;2,5\n"))
    with pytest.raises(ValueError, match="Give --decimal"):
        to_numbers(frame["x"])


def test_options_override_what_a_file_shows(tmp_path):
    assert list(read_table(written(tmp_path, "x;y\n1;2\n"), Reading(sep=","))) == ["x;y"]
    assert list(read_table(written(tmp_path, "a,\nx,y\n1,2\n"), Reading(skip=0))) == ["a", "Unnamed: 1"]


@pytest.mark.parametrize("name", ["[a]*?.csv", 'it\'s "so".csv', "größe 数据.csv", "data.csv.gz"])
def test_any_file_name(tmp_path, name):
    written(tmp_path, "other,file\n1,2\n", "aaa.csv")
    EXPECTED.to_csv(tmp_path / name, sep=";", decimal=",", index=False)
    assert_expected(read_table(tmp_path / name))


def test_other_formats(tmp_path):
    EXPECTED.to_parquet(tmp_path / "data.parquet")
    EXPECTED.to_excel(tmp_path / "data.xlsx", index=False, startrow=1, startcol=1)
    written(tmp_path, CLEAN.replace(",", "\t"), "data.TSV")
    for path in tmp_path.iterdir():
        assert_expected(read_table(path))


def test_a_workbook_with_a_title_and_two_sheets(tmp_path):
    path = tmp_path / "data.xlsx"
    with pd.ExcelWriter(path) as book:
        EXPECTED.to_excel(book, sheet_name="titled", index=False, startrow=2)
        book.sheets["titled"]["A1"] = "Survey"
        EXPECTED.to_excel(book, sheet_name="plain", index=False)
    with pytest.warns(UserWarning, match="--sheet"), pytest.warns(UserWarning, match="line 3.*'Survey'"):
        assert_expected(read_table(path))
    assert_expected(read_table(path, Reading(sheet="titled", skip=2)))
    assert_expected(read_table(path, Reading(sheet="plain")))


def test_a_workbook_may_mix_numbers_and_typed_decimal_commas(tmp_path):
    pd.DataFrame({"x": [1.5, "2,5"]}).to_excel(tmp_path / "data.xlsx", index=False)
    assert list(to_numbers(read_table(tmp_path / "data.xlsx", Reading(decimal=","))["x"])) == [1.5, 2.5]


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_a_column_of_durations(tmp_path, suffix):
    durations, path = pd.to_timedelta([6, 12, 48], "h"), tmp_path / f"data{suffix}"
    if suffix == ".parquet":
        EXPECTED.assign(took=durations).to_parquet(path)
    else:  # pandas would write numbers
        book = openpyxl.Workbook()
        for row in [("x", "took"), *enumerate(durations.to_pytimedelta())]:
            book.active.append(row)
        book.save(path)
    assert list(read_column(read_table(path)["took"])[1]) == [0.25, 0.5, 2]


def test_a_row_of_totals_is_no_observation(tmp_path):
    rows = "name,x,y\n" + "".join(f"a,{i},{i / 3:.3f}\n" for i in range(10))
    with pytest.warns(UserWarning, match="Left out row 11"):
        assert len(read_table(written(tmp_path, rows + "Total,45,15"))) == 10
    assert len(read_table(written(tmp_path, rows + "Total,45,15"), verbatim=True)) == 11
    assert len(read_table(written(tmp_path, rows + "wild,45,99"))) == 11
    with pytest.warns(UserWarning, match="Left out row 11"):
        read_table(written(tmp_path, rows + "Total,45,"))


def test_a_header_that_cannot_be_found_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="Most columns .* no name.*--skip"):
        read_table(written(tmp_path, "Sales,,\nshop,2023,2024\n1,2,3\n"))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "zip", "tar", "tar.gz", "parquet", "xlsx"])
def test_a_damaged_or_misnamed_file_is_refused_in_one_line(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    if suffix == "zst":
        path.write_bytes(pa.compress(CLEAN.encode(), "zstd"))
    else:
        getattr(EXPECTED, {"parquet": "to_parquet", "xlsx": "to_excel"}.get(suffix, "to_csv"))(
            path, index=False
        )
    assert_expected(read_table(path))
    whole = path.read_bytes()
    cut = whole[:530] if suffix == "tar" else whole[:-5]
    for name, content in [(path.name, cut), (path.name, b""), (path.name, CLEAN), ("data.csv", whole)]:
        with pytest.raises(
            ValueError, match=rf"{re.escape(name)} (cannot be read as|is empty|is not text).*\Z"
        ):
            read_table(written(tmp_path, content, name))


def test_a_changed_digit_in_a_workbook_is_noticed(tmp_path):
    EXPECTED.to_excel(tmp_path / "whole.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "whole.xlsx") as book, zipfile.ZipFile(tmp_path / "plain", "w") as plain:
        for name in book.namelist():
            plain.writestr(name, book.read(name))
    changed = (tmp_path / "plain").read_bytes().replace(b">2.5<", b">7.5<")
    with pytest.raises(ValueError, match="is damaged"):
        read_table(written(tmp_path, changed, "data.xlsx"))


def test_text_that_ends_within_a_row_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="cut short"):
        read_table(written(tmp_path, CLEAN[:-5]))


@pytest.mark.parametrize("first", [2**60, 2**63, 2**70])
@pytest.mark.parametrize("missing", ["", "NA"])
def test_long_identifiers_stay_apart_beside_a_missing_one(tmp_path, first, missing):
    path = written(tmp_path, f"id,y\n{first},1\n{missing},2\n{first + 1},3\n")
    assert read_column(read_table(path)["id"], "factor")[0].levels == (str(first), str(first + 1))


def test_identifiers_that_are_rounded_are_pointed_out(tmp_path):
    pd.DataFrame({"id": [2**60, 2**60 + 1]}).to_excel(tmp_path / "data.xlsx", index=False)
    for path in (tmp_path / "data.xlsx", written(tmp_path, f"id\n{2**60}.0\n")):
        with pytest.warns(UserWarning, match="'id'.*store them as text"):
            read_table(path)


def test_parquet_with_integers_of_128_bits():
    # From Polars: {"x": [1, 2, 3], "id": Int128 [-1, None, 2**100], "ids": List(Int128) [[1], None, [2]]}
    with pytest.warns(UserWarning, match="128-bit"):
        frame = read_table(Path(__file__).parent / "data/int128.parquet")
    assert list(frame["x"]) == [1, 2, 3]
    assert read_column(frame["id"], "factor")[0].levels == ("-1", str(2**100))


def test_a_repeated_name_is_not_renamed(tmp_path):
    assert list(read_table(written(tmp_path, "x,x,y\n1,2,3\n"))) == ["x", "x", "y"]


def test_verbatim_keeps_spelling_and_empty_rows(tmp_path):
    frame = read_table(written(tmp_path, "id,x\n007,1.50\n,\n008,2\n"), verbatim=True)
    assert frame.fillna("").to_numpy().tolist() == [["007", "1.50"], ["", ""], ["008", "2"]]
    assert len(read_table(written(tmp_path, "x\n1\n\n2\n"), verbatim=True)) == 3


def test_written_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "+a", "-b", "@c", " =d", "-1.5", "é"]
    write_csv(pd.DataFrame({"=name": texts, "n": -1.0}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        first, second = zip(*csv.reader(file), strict=True)
    assert first == ("'=name", "'=1+1", "'+a", "'-b", "'@c", "' =d", "-1.5", "é")
    assert second[1] == "-1.0"


def test_an_input_is_not_overwritten_through_a_link(tmp_path):
    source = written(tmp_path, CLEAN)
    (tmp_path / "link.csv").symlink_to(source)
    refuse_overwrite([tmp_path / "new.csv"], [source])
    with pytest.raises(ValueError, match="would be overwritten"):
        refuse_overwrite([tmp_path / "link.csv"], [source])
