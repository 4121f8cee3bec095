"""Tables as people save them give the clean file's values, or a message that names the cause."""

import bz2
import gzip
import io
import sys
import warnings
from contextlib import suppress
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from switchflow.tables.reading import TableFile
from switchflow.tables.table import DataWarning, Text

pytestmark = pytest.mark.filterwarnings("ignore:.*(above the table|joined a|skip-rows|not read)")

CLEAN = "kind,length,mass\nGentoo,39.1,3750\nAdélie,-0.25,4800\nGentoo,46.5,950\nAdélie,41,5200\n"
VALUES = {
    "kind": ["Gentoo", "Adélie", "Gentoo", "Adélie"],
    "length": [39.1, -0.25, 46.5, 41.0],
    "mass": [3750.0, 4800.0, 950.0, 5200.0],
}
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def cells(column):
    if isinstance(column, Text):
        return [column.labels[code] if code >= 0 else None for code in column.codes]
    return [None if np.isnan(value) else value for value in column.tolist()]


def values(table):
    return {name: cells(column) for name, column in table.items()}


@pytest.fixture
def file(tmp_path):
    def make(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return TableFile(path, **options)

    return make


def column(file, *texts, known=None, **options):
    table = file("id\tv\n" + "".join(f"r\t{text}\n" for text in texts), **options)
    return cells(table.read(["v"], labels=known and {"v": known})["v"])


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


SPELLINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "one space": CLEAN.replace(",", " "),
    "runs of spaces": each_line(CLEAN, lambda line: "  " + line.replace(",", " \t  ") + " "),
    "spaces and decimal commas": SEMICOLONS.replace(";", " "),
    "R's write.table": '"kind" "length" "mass"\n'
    + "".join(
        f'"{i + 1}" "{k}" {v} {m}\n'
        for i, (k, v, m) in enumerate(zip(*VALUES.values(), strict=True))
    ),
    "NumPy's savetxt": "# made by a script\n# " + CLEAN.replace(",", " "),
    "commented header": "# " + CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "title": "Penguins, weighed; by us\n\n" + CLEAN,
    "title above semicolons": "Penguins, weighed, in, 2007\n" + SEMICOLONS,
    "padded title": "Penguins,,\nRows:,4,\n,,\n" + CLEAN,
    "title that is a name": "mass,,\n" + CLEAN,
    "two header rows": "what,size,size\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\n", "\n\n   \n,,\n"),
    "comments": CLEAN.replace("950\n", "950\n# second day\n"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "quotes": each_line(CLEAN, lambda line: '"' + line.replace(",", '","') + '"'),
    "spaces around cells": CLEAN.replace(",", " , "),
    "quotes after spaces": each_line(CLEAN, lambda line: '"' + line.replace(",", '", "') + '"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "names in capitals": f"{HEADER.upper()}\n{BODY}",
    "a label in lower case": CLEAN.replace("Gentoo,46", "gentoo,46"),
    "a label with a full stop": CLEAN.replace("Gentoo,46", "Gentoo.,46"),
    "a label in wide letters": CLEAN.replace("Gentoo,46", "\uff27entoo,46"),
    "accent as its own character": CLEAN.replace("é", "e\u0301", 1),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "thousands with spaces": CLEAN.replace("3750", "3\N{NO-BREAK SPACE}750"),
    "thousands beside decimals": CLEAN.replace("3750", '"3,750.0"').replace("4800", '"4,800"'),
    "thousands with points": SEMICOLONS.replace("3750", "3.750,0").replace("4800", "4.800"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "Fortran's exponent": CLEAN.replace("3750", "3.75D+03"),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_gives_the_clean_values(file, text):
    assert values(file(text).read(list(VALUES))) == VALUES


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_the_header_is_found_with_no_names_to_look_for(file, text):
    assert list(values(file(text).read()).values()) == list(VALUES.values())


REFUSED = {
    "a unit in a cell": (CLEAN.replace("46.5", "46.5 mm"), "row 4, column 'length': '46.5 mm' is"),
    "a word": ("Title\n\n" + CLEAN.replace("950", "lost"), "row 6, column 'mass': 'lost' is"),
    "units in all cells": (f"{HEADER}\n" + BODY.replace("\n", " g\n"), "row 2, column 'mass'"),
    "a row of units": (f"{HEADER}\n,mm,g\n{BODY}", "row 2 holds text such as 'mm'.*--skip-rows 2"),
    "thousands or decimals": (
        CLEAN.replace("4800", '"4,800"'),
        "row 3, column 'mass': '4,800' may be 4800 or 4.8; pass --decimal",
    ),
    "thousands among decimal commas": (SEMICOLONS.replace("4800", "4.800"), "'4.800' may be"),
    "both decimal marks": (CLEAN.replace("46.5", '"46,5"'), "row 4, column 'length': '46,5'"),
    "a short row": (CLEAN.replace(",46.5", ""), "row 4 has 2 cells where the table has 3"),
    "a long row": (CLEAN.replace("46.5", "46,5"), "row 4 has 4 cells"),
    "a cut-off last row": (CLEAN[:-7], "row 5 has 2 cells"),
    "a short row among spaces": (CLEAN.replace(",46.5", "").replace(",", " "), "row 4 has 2"),
    "a header of another length": (f"id,{CLEAN}", "row 1 holds 4 names"),
    "an open quote": (
        each_line(CLEAN, lambda s: s + ",a").replace("0,a", '0,"a', 1),
        "row 2 opens",
    ),
    "an open quote in a short row": (CLEAN.replace("46.5", '"46.5'), "row 4 opens"),
    "an open quote in a comment": (CLEAN.replace("4800\n", '4800\n# a,"b\n'), "row 4 opens"),
    "two files in one": (CLEAN + CLEAN, "row 6, column 'length': the header is repeated"),
    "UTF-16 with no mark": (HEADER.encode("utf-16-le"), "--charset utf-16"),
    "nothing": ("", "table.csv: the file is empty"),
    "only blank lines": ("\n  \n", "the file is empty"),
    "another charset": (CLEAN.encode("cp1252"), "not UTF-8.*--charset cp1252"),
    "UTF-16": (CLEAN.encode("utf-16"), "--charset utf-16"),
    "a misspelt name": (CLEAN.replace("mass", "masse"), "no column 'mass'; did you mean 'masse'"),
    "a name twice": (each_line(CLEAN, lambda s: s + "," + s.split(",")[2]), "3 and 4 are both"),
    "no header": (BODY, "no column 'kind'.*no header was found"),
    "not a workbook": (b"PK\x03\x04 broken", "not a workbook"),
    "a cut-off Parquet file": (b"PAR1 broken", "table.csv: .*Parquet"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_read_is_named(file, text, message):
    with pytest.raises(ValueError, match=message):
        file(text).read(list(VALUES))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN.replace("4800", '"4,800"'), {"decimal": "."}),
        (SEMICOLONS.replace("4800", "4.800"), {"decimal": ","}),
        (CLEAN.encode("cp1252"), {"charset": "cp1252"}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {"charset": "utf-16"}),
        (CLEAN.replace(",", ":"), {"separator": ":"}),
        (f"{HEADER}\n,mm,g\n{BODY}Source: us\n", {"skip_rows": [2, 7]}),
        (BODY, {"names": list(VALUES)}),
        (f"a,b,c\n{BODY}", {"names": list(VALUES)}),
        (f"kind,length,mass\n{CLEAN}", {"header": 2}),
    ],
)
def test_the_option_that_a_message_names_settles_it(file, text, options):
    assert values(file(text, **options).read(list(VALUES))) == VALUES


def test_a_point_is_ambiguous_only_between_semicolons(file):
    text = "a,b\n1.234,1\n2.500,2\n"
    assert cells(file(text).read()["a"]) == [1.234, 2.5]
    assert cells(file(text.replace(",", ";") + "3;0.5\n").read()["a"]) == [1.234, 2.5, 3]
    with pytest.raises(ValueError, match=r"'1\.234' may be 1\.234 or 1234"):
        file(text.replace(",", ";")).read()


def test_one_column_of_decimal_commas_is_not_two_columns(file):
    assert values(file("mass\n1,5\n2,25\n").read(["mass"])) == {"mass": [1.5, 2.25]}


def test_gaps_in_numbers(file):
    gaps = ["", "NA", "n/a", "#DIV/0!", "#N/A", "-", "?", "null", "None", "NaN", "-999.0", "<LOD"]
    assert column(file, 1.5, *gaps, "-inf", missing=[-999, "<LOD"]) == [1.5, *[None] * 12, -np.inf]


@pytest.mark.parametrize("mark", ["-999,9", "-999.9"])
def test_a_mark_of_a_gap_among_decimal_commas(file, mark):
    assert column(file, "1,5", "-999,9", "-999,90", missing=mark) == [1.5, None, None]


def test_a_first_row_of_gaps_or_labels_is_not_units(file):
    failed = file("a,b\nfailed,failed\n1,2\n3,4\n", missing="failed")
    assert cells(failed.read()["a"]) == [None, 1, 3]
    assert column(file, "3+", "1", "2", text="v") == ["3+", "1", "2"]


def test_booleans_are_numbers(file):
    assert column(file, "TRUE", "false", "True") == [1, 0, 1]


def test_mostly_words_do_not_hide_a_numeric_column(file):
    with pytest.raises(ValueError, match="row 2, column 'v': 'failed' is not a number"):
        column(file, *["failed"] * 3000, *np.arange(50) / 7)


@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "Aa", "aa"],
        ["AA"] * 50 + ["Aa"],
        ["AaBb", "AABB", "aabb"],
        ["mM", "mm"],
        ["None", "Mild", "-", "Na"],
        ["1st", "2nd", "3rd"],
        ["18-25", "26-40", "65+"],
    ],
)
def test_labels_that_differ_stay_apart(file, labels):
    assert column(file, *labels) == labels


def test_labels_take_their_commonest_spelling(file):
    assert column(file, "gentoo ", "GENTOO", "Gentoo", "Gentoo") == ["Gentoo"] * 4
    assert column(file, "m", *["M"] * 30, "F") == ["M"] * 31 + ["F"]
    assert column(file, "<=50K", "<=50K.", "<=50K", ".", "...") == ["<=50K"] * 3 + [".", "..."]


def test_labels_that_look_like_gaps_or_numbers(file):
    assert column(file, "EU", "NA", "") == ["EU", None, None]
    assert column(file, "EU", "NA", "", known=["EU", "NA"]) == ["EU", "NA", None]
    assert column(file, "EU", "NA", not_missing="NA") == ["EU", "NA"]
    assert column(file, "007", "7", known=["007", "7"]) == ["007", "7"]
    assert column(file, "007", "3+", "NA", text="v") == ["007", "3+", None]


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "   ", " \t"])
def test_columns_without_a_header_are_numbered(file, separator):
    table = file("0,1,2.5\n3,4,-5\n6,7,8\n\n".replace(",", separator))
    assert values(table.read()) == {"c1": [0, 3, 6], "c2": [1, 4, 7], "c3": [2.5, -5, 8]}


@pytest.mark.parametrize(
    ("text", "wanted", "names"),
    [
        (",a,b\n0,1.5,2\n1,2.5,3\n", [], ["a", "b"]),
        ("0,1\n0.5,2.0\n1.5,3.0\n", [], ["0", "1"]),
        ("id,400,410\nx,0.5,2\ny,1.5,3\n", ["410"], ["id", "400", "410"]),
        ("My data\n1,2,3\n4,5,6\n", ["2"], ["c1", "c2", "c3"]),
        ("My data,,\n1,2,3\n4,5,6\n", [], ["c1", "c2", "c3"]),
        ("rest,1,2\nrun,3,4\n", ["last", "rest"], ["c1", "c2", "c3"]),
        ("colour,x\n#ff0000,1\n#00ff00,2\n", [], ["colour", "x"]),
        ("#ff0000,1\n#00ff00,2\n", [], ["c1", "c2"]),
        ("#ff0000,NA\n#00ff00,2\n", [], ["c1", "c2"]),
        ("x,NA,NA\ny,2,3\n", [], ["c1", "c2", "c3"]),
        ("kind,sex\nGentoo,male\nAdelie,female\n", [], ["kind", "sex"]),
    ],
)
def test_odd_headers(file, text, wanted, names):
    table = file(text)
    assert table.names(wanted) == names
    assert len(table.read()[names[0]]) == 2


@pytest.mark.parametrize(
    ("specs", "names"),
    [
        (["2", "last"], ["t_1", "a-b"]),
        (["2-3", "c1"], ["t_1", "t_2", "id"]),
        (["t_*"], ["t_1", "t_2"]),
        (["t_2:"], ["t_2", "Body mass (g)", "a-b"]),
        (["id:t_1", "a-b"], ["id", "t_1", "a-b"]),
        (["body_mass_g"], ["Body mass (g)"]),
    ],
)
def test_select(file, specs, names):
    assert file("id,t_1,t_2,Body mass (g),a-b\n1,2,3,4,5\n").select(specs) == names


@pytest.mark.parametrize(("spec", "message"), [("0", "from 1 to 3"), ("3-2", "backwards")])
def test_select_refuses(file, spec, message):
    with pytest.raises(ValueError, match=message):
        file(CLEAN).select([spec])


LONG = "name,x\n" + "".join(f"r{i % 3},{10 + i}\n" for i in range(20))


@pytest.mark.parametrize("foot", ["Total,390", ",390", "SUM:,390\n\nMean,19.5\n,", "r1,390"])
def test_totals_are_left_out_and_said_so_once(file, foot):
    table = file(LONG + foot)
    with pytest.warns(DataWarning, match="sums up the rows above") as notes:
        passes = [cells(table.read(["x"])["x"]) for _ in range(2)]
    assert passes == [list(range(10, 30))] * 2
    assert "row 22" in str(notes[0].message)
    assert len(notes) == 1 + ("Mean" in foot)


@pytest.mark.parametrize(
    "text",
    [
        LONG + "SD,19.5",
        LONG + "Max,29",
        LONG + "r1,5000",
        LONG.replace("r2", "Average") + "Average,19.5",
        "name,x\na,1\nb,2\nc,3",
        "name,x\nmin,1\nmean,2\nmax,7",
    ],
)
def test_an_ordinary_last_row_stays(file, text):
    with warnings.catch_warnings(action="error"):
        assert len(file(text).read(["x"])["x"]) == text.count("\n")


@pytest.mark.parametrize("word", ["Total", "Average"])
def test_a_total_that_does_not_add_up_stays_with_a_note(file, word):
    with pytest.warns(DataWarning, match=f"row 22 says '{word}'.*kept"):
        assert len(file(f"{LONG}{word},12").read(["x"])["x"]) == 21


@pytest.mark.parametrize("foot", ["Mean,19.5\nSD,5.9", "Min,10\nMean,19.5", "Total,390\nBy us,"])
def test_a_total_beside_rows_that_cannot_be_verified_is_refused(file, foot):
    with pytest.raises(ValueError, match="--skip-rows 22,23"):
        file(LONG + foot).read(["x"])


def test_a_total_may_be_rounded_and_named_in_a_numeric_column(file):
    with pytest.warns(DataWarning, match="row 5 sums up"):
        assert len(file("year,x\n2001,1.11\n2002,2.22\n2003,3.33\nTotal,6.7").read()["x"]) == 3


@pytest.fixture(scope="module")
def many_lines():
    return ["i;x;kind", *(f"{i};{i},5;{'ab'[i % 2] * 3}x" for i in range(60_000))]


def test_batches_agree_and_can_be_read_again(file, many_lines):
    table = file("\n".join(many_lines).replace(";bbbx", ";BBBX", 1000))
    for _ in range(2):
        batches = list(table.batches(["x", "kind"], size=7000))
        assert max(len(batch["x"]) for batch in batches) == 7000
        assert np.array_equal(np.concatenate([b["x"] for b in batches]), np.arange(60_000) + 0.5)
        assert {label for b in batches for label in b["kind"].labels} == {"aaax", "bbbx"}


def test_places_count_the_rows_that_were_skipped(file, many_lines):
    lines = ["Title", *many_lines]
    for at in range(50_000, 10, -997):
        lines[at:at] = ["", "  ", "# note"]
    table, number = file("\n".join(lines)), lines.index("55000;55000,5;aaax") + 1
    assert len(table.read(["x"])["x"]) == 60_000
    assert table.place(55_000).endswith(f"table.csv: row {number}")
    lines[number - 1] = "55000;55.5;aaax"
    with pytest.raises(ValueError, match=f"row {number}, column 'x': '55.5'"):
        file("\n".join(lines)).read(["x"])


def test_a_folder_is_one_table(tmp_path):
    (tmp_path / "part-2.csv").write_text("x;kind\nNA;\n")
    (tmp_path / "part-10.csv.gz").write_bytes(gzip.compress(b"kind,x\na,1.5\n"))
    pq.write_table(pa.table({"x": [2], "kind": ["b"]}), tmp_path / "part-11.parquet")
    (tmp_path / "part-12.csv").write_text("x,kind\n")
    for other in ("README.txt", "_SUCCESS", ".hidden.csv"):
        (tmp_path / other).write_text("not a table")
    table = TableFile(tmp_path)
    assert values(table.read()) == {"x": [None, 1.5, 2], "kind": [None, "a", "b"]}
    assert table.place(2).endswith("part-11.parquet: row 1")
    (tmp_path / "part-13.csv").write_text("kind,z\na,1\n")
    with pytest.raises(ValueError, match=r"part-13\.csv: there is no column 'x'"):
        next(TableFile(tmp_path).batches(["x"]))


@pytest.mark.parametrize("count", [2, 3])
def test_shares_cover_the_table_once(tmp_path, file, many_lines, count):
    (folder := tmp_path / "parts").mkdir()
    for k, part in enumerate(np.split(np.arange(60_000), [10_000, 35_000])):
        pq.write_table(pa.table({"i": part}), folder / f"{k}.parquet", row_group_size=9000)
    for table in (TableFile(folder), file("\n".join(many_lines))):
        shares = [table.share(index, count).read(["i"])["i"] for index in range(count)]
        assert np.array_equal(np.sort(np.concatenate(shares)), np.arange(60_000))
        assert max(map(len, shares)) < 45_000


def test_parquet_types(tmp_path):
    stored = {
        "small": pa.array([0.5, None], pa.float32()),
        "flag": [True, None],
        "region": ["NA", "EU"],
        "code": pa.array(["007", "7"]).dictionary_encode(),
        "typed_as_text": ["1.5", "n/a"],
        "nothing": pa.nulls(2),
        "list": [[1], [2]],
    }
    pq.write_table(pa.table(stored), tmp_path / "t.parquet")
    table = TableFile(tmp_path / "t.parquet")
    assert list(values(table.read(list(stored)[:-1])).values()) == [
        [0.5, None],
        [1, None],
        ["NA", "EU"],
        ["007", "7"],
        [1.5, None],
        [None, None],
    ]
    with pytest.raises(ValueError, match=r"list.*column 'list'"):
        table.read(["list"])


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the data"])
    sheet = book.create_sheet("data")
    rows = [[], ["Title"], ["code", "x"], ["a", 1.234567890123e-12], [], ["007", "#DIV/0!"]]
    for row in [*rows, ["b", "2.5"], ["b", 1.234], ["Total", 3.734]]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    table = TableFile(tmp_path / "t.xlsx")
    with pytest.warns(DataWarning, match="row 9 sums up"):
        found = values(table.read(["code", "x"]))
    assert found == {"code": ["a", "007", "b", "b"], "x": [1.234567890123e-12, None, 2.5, 1.234]}
    assert table.place(1).endswith("row 6")
    with pytest.raises(ValueError, match="no sheet 'Data', only 'Sheet', 'data'"):
        TableFile(tmp_path / "t.xlsx", sheet="Data").names()


def test_a_row_of_failed_formulas_is_a_row_of_gaps(tmp_path):
    book = openpyxl.Workbook()
    for row in [[], ["x", "y"], [1, 2], ["#N/A", "#DIV/0!"], [], [3, "#REF!"]]:
        book.active.append([None, None, *row])
    book.save(tmp_path / "t.xlsx")
    assert values(TableFile(tmp_path / "t.xlsx").read()) == {
        "x": [1, None, 3],
        "y": [2, None, None],
    }


def test_text_in_a_workbook_can_be_ambiguous(tmp_path):
    book = openpyxl.Workbook()
    for row in [["length", "mass"], ["39,1", "3.750"], ["40,2", "4.800"]]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match=r"'3\.750' may be 3\.75 or 3750"):
        TableFile(tmp_path / "t.xlsx").read()
    assert cells(TableFile(tmp_path / "t.xlsx", decimal=",").read()["mass"]) == [3750, 4800]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input_can_be_read_twice(monkeypatch, tmp_path, pack):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack(CLEAN.encode()))))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    table = TableFile("-")
    assert sys.platform == "win32" or not list(tmp_path.iterdir())
    assert values(table.read()) == values(table.read()) == VALUES
    assert table.place(0) == "standard input: row 2"


@pytest.mark.parametrize(
    "options", [{"separator": "ab"}, {"decimal": ";"}, {"charset": "klingon"}, {"header": -1}]
)
def test_bad_options_are_refused(file, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        file(CLEAN, **options)


@pytest.mark.parametrize("separator", [" ", ","])
@pytest.mark.parametrize("header", ["id x\n", ""])
@pytest.mark.parametrize("labels", [["#1", "#2", "c"], ["#a", "#b", "c"], ["#a", "#b", "#c"]])
def test_a_label_that_starts_with_a_hash_is_no_comment(file, separator, header, labels):
    text = header + "".join(f"{label} {j}.5\n" for j, label in enumerate(labels))
    table = file(text.replace(" ", separator) + "# the end\n#a last word\n")
    assert list(values(table.read()).values()) == [labels, [0.5, 1.5, 2.5]]


@pytest.mark.parametrize(
    ("text", "options", "note"),
    [
        ("Penguins\n# by us\n\n2007\n" + CLEAN, {}, "2 rows above the table.*row 1, 'Penguins'"),
        (CLEAN + "Gentoo,1,1\n", {"skip_rows": [6]}, "1 left out by --skip-rows: 6"),
        (CLEAN + "gentoo,1,1\nGENTOO ,1,1\n", {}, "'kind': 2 of its cells joined.*'gentoo'"),
        (CLEAN + "# Gentoo,1,1\n", {}, "row 6 starts as a comment does"),
        (CLEAN + '"big,1,1\nsmall",2,2\n', {}, "row 6 has a quoted cell of several lines"),
    ],
)
def test_what_is_left_out_or_merged_is_counted(file, text, options, note):
    with pytest.warns(DataWarning, match=note):
        file(text, **options).read(list(VALUES))


@pytest.mark.parametrize("row", ["#3,9", "# 3,9", "#-3.5 9"])
def test_a_row_of_numbers_that_is_commented_out_is_not_data(file, row):
    text = f"i,x\n1,1\n2,2\n{row}\n4,4\n5,5\n6,6\n".replace(",", "," if "," in row else " ")
    with pytest.warns(DataWarning, match="row 4 starts as a comment.*left out"):
        assert cells(file(text).read(["x"])["x"]) == [1, 2, 4, 5, 6]


def test_no_row_leaves_without_a_note_whatever_its_label(file):
    rng = np.random.default_rng(0)
    labels = ["a", "SD", "Max", "Total", "Mean", "#1", "#a", "#Red", "#N/A", "NA", "id", "-", "//"]
    for _ in range(200):
        count, header = rng.choice([3, 5, 12]), rng.choice(["id,x\n", ""])
        numbers = rng.normal(5, 3, count).round(6).astype(str)
        numbers[rng.integers(count - 1, size=2)] = "NA"
        rows = map("{},{}\n".format, rng.choice(labels, count), numbers)
        table = file((header + "".join(rows)).replace(",", rng.choice(list(",;\t "))))
        with warnings.catch_warnings(record=True, action="always") as notes:
            (found,) = table.read(table.select(["2"])).values()
        assert len(found) == count or any("left out" in str(note.message) for note in notes)


def test_known_labels_are_never_merged(file):
    labels = ["a b", "a  b", "Gentoo", "gentoo"]
    assert column(file, *labels, known=labels) == labels


def test_very_wide_rows_and_very_long_cells(file):
    wide = np.arange(3 * 17_000).reshape(3, -1) / 8
    text = "\n".join(
        ",".join(map(str, row)) for row in [(f"name_{j}" for j in range(17_000)), *wide]
    )
    assert cells(file(text).read(["name_16999"])["name_16999"]) == wide[:, -1].tolist()
    for size in (132_000, 3_000_000):
        assert cells(file(f"note,x\n{'a' * size},1\nb,2\n").read(["x"])["x"]) == [1, 2]
    with pytest.raises(ValueError, match="which is the limit"):
        file("note,x\n" + "a,1\n" * 200 + f"{'a' * 2_000_000},1\nb,2\n").read(["x"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs links, and colons in names")
def test_a_folder_with_links_and_an_empty_part(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("runs", "elsewhere"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.csv").write_text("x\n1\n2\n3\n")
    for name, target in {"more": "../elsewhere", "loop": ".", "latest.csv": "a.csv"}.items():
        (tmp_path / "runs" / name).symlink_to(target)
    (tmp_path / "runs/empty.csv").touch()
    with pytest.warns(DataWarning, match="1 of its files were not read: 'empty.csv'"):
        assert len(TableFile("runs").read()["x"]) == 6
    (tmp_path / "runs/lost.csv").symlink_to("nowhere.csv")
    with pytest.raises(FileNotFoundError, match=r"lost\.csv"):
        TableFile("runs")
    pq.write_table(pa.table({"x": [1]}), tmp_path / "run-12:30.parquet")
    assert values(TableFile("run-12:30.parquet").read()) == {"x": [1]}


@pytest.mark.parametrize("kind", [pa.decimal128(8, 1), pa.decimal128(20, 7), pa.float32()])
def test_a_mark_of_a_gap_is_found_in_any_type(tmp_path, kind):
    stored = pa.array([Decimal("-999.9"), Decimal("1.5")]).cast(kind)
    pq.write_table(pa.table({"x": stored}), tmp_path / "t.parquet")
    assert values(TableFile(tmp_path / "t.parquet", missing=["-999.9"]).read()) == {
        "x": [None, 1.5]
    }


@pytest.mark.parametrize("kind", ["Period", "Interval"])
def test_pandas_s_own_types_in_parquet_are_refused_by_name(tmp_path, kind):
    own = {"Period": pd.period_range("2020-01", periods=2), "Interval": pd.interval_range(0, 2)}
    pd.DataFrame({"v": own[kind]}).to_parquet(tmp_path / "t.parquet")
    # Without pandas loaded, Arrow gives the stored type and a note of the real one.
    registered = pq.read_schema(tmp_path / "t.parquet").field("v").type
    for _ in range(2):
        with pytest.raises(ValueError, match=f"column 'v' must hold .*not {kind}"):
            TableFile(tmp_path / "t.parquet").read()
        with suppress(pa.ArrowKeyError):
            pa.unregister_extension_type(registered.extension_name)
    pa.register_extension_type(registered)


def test_a_hidden_sheet_is_passed_over_and_a_second_one_noted(tmp_path):
    book = openpyxl.Workbook()
    for j, sheet in enumerate([book.active, book.create_sheet("May"), book.create_sheet("June")]):
        sheet.append(["x"])
        sheet.append([j])
    book.active.sheet_state, book.active = "hidden", 1
    book.save(tmp_path / "t.xlsx")
    for columns in (["x"], None):
        with pytest.warns(DataWarning, match="only the sheet 'May' was read, though 'June'"):
            assert values(TableFile(tmp_path / "t.xlsx").read(columns)) == {"x": [1]}
    assert values(TableFile(tmp_path / "t.xlsx", sheet="Sheet").read(["x"])) == {"x": [0]}
