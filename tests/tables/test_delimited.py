import bz2
import gzip
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from unpooled.errors import InputError
from unpooled.tables import file, limits
from unpooled.tables.read import read_table

CLEAN = "age,city,y\n31,Zürich,a\n42.5,New York,b\n53,Zürich,a\n"
RIGHT = {"age": [31, 42.5, 53], "city": ["Zürich", "New York", "Zürich"], "y": ["a", "b", "a"]}
NAMES = list(RIGHT)
HEADER, ROWS = CLEAN.split("\n", 1)
SAVINGS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "aligned": 'age city y\n  31   Zürich a\n42.5 "New York"  b \n53 Zürich a\n',
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "title": "Patients, by age\n\n" + CLEAN,
    "padded titles": "Patients,,\nExported,2024-01-05,\n,,\n" + CLEAN,
    "comments": "# made by a, b, c and d\n" + CLEAN,
    "groups of columns": "Patient,,Outcome\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "rows end in a separator": HEADER + "\n" + ROWS.replace("\n", ",\n"),
    "header ends in a separator": HEADER + ",\n" + ROWS,
    "padded quotes": CLEAN.replace("New York", ' "New York" '),
    "row index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "R row names": HEADER + "".join(f'\n"{i}",{row}' for i, row in enumerate(ROWS.splitlines())),
    "repeated header": CLEAN.replace("53", HEADER + "\n53"),
    "units": HEADER + "\n[years],-,-\n" + ROWS,
    "total": CLEAN + "Total,,\n",
    "note": CLEAN + "\nSource: the registry,,\n",
}


@pytest.mark.parametrize("expect", [(), ("y",)])
@pytest.mark.parametrize("saving", SAVINGS)
def test_every_saving_gives_the_same_table(read, contents, saving, expect):
    assert contents(read(SAVINGS[saving], expect=expect)) == RIGHT


@pytest.mark.parametrize(
    "saving", ["windows-1252", "title", "row index", "repeated header", "total"]
)
def test_a_guess_or_a_skipped_row_is_a_warning(read, saving):
    assert len(read(SAVINGS[saving]).warnings) == 1
    assert not read(CLEAN).warnings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "64,Bern,BE,a\n", "line 5: 4 fields where 3"),
        (CLEAN + "64,Bern\n", "line 5: 2 fields where 3"),
        (HEADER + "\n64\n" + ROWS, "line 2: 1 field where 3"),
        ("id,x\n1,2,5\n2,3,5\n", "line 2: 3 fields where 2"),
        ("id,x\n1,2,5,7\n", "line 2: 4 fields where 2"),
        ("id,x,\n1,2,\n2,3,5\n", "line 3: field 3 holds a value"),
        (CLEAN + '64,"Bern,a\n65,Zug,b\n', "line 5: a quote"),
        (CLEAN + '64,"Bern,a\n65,"Zug",b\n', "line 5: a quote"),
        (CLEAN + '64,",a\n65,",b\n', "line 5: a quote"),
        (CLEAN + "city,age,y\nBern,64,a\n", "line 5 repeats the header"),
        (ROWS, "line 1 looks like data.*--columns"),
        ("red,a\nblue,a\nred,b\n", "--columns"),
        (CLEAN.encode() + "64,Genève,a\n".encode("cp1252"), "line 5 is not valid UTF-8"),
        ("x,y\n1,Москва\n".encode("cp1251"), "--encoding"),
        ("x,y\n1,Genève\n".encode("mac-roman"), "neither UTF-8 nor.*mac-roman"),
        (CLEAN + "64,\0,a\n", "line 5 holds NUL"),
        (bytes(range(256)), "binary"),
        ('[{"age": 31}]', "JSON"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged"),
        ("\n\n", "is empty"),
        (CLEAN + f"64,{'x' * 100_001},a\n", "line 5, field 2.*the limit"),
        ("x," * 50_001 + "\n", "the limit is 50,000"),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_refusals(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_paths_that_are_no_file(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "nothing.csv")
    with pytest.raises(InputError, match="folder"):
        read_table(tmp_path)


@pytest.mark.skipif(os.name == "nt", reason="needs /dev/fd")
def test_a_pipe(contents):
    out, into = os.pipe()
    os.write(into, CLEAN.encode())
    os.close(into)
    assert contents(read_table(f"/dev/fd/{out}")) == RIGHT
    os.close(out)


def test_a_gzip_bomb_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "RATIO_APPLIES_FROM_BYTES", 2**20)
    with pytest.raises(InputError, match="times its size"):
        read(gzip.compress(b"a,b\n" + b"0,0\n" * 2**20))


def test_options(read, contents):
    assert contents(read('"junk\n1,2,3\n' + CLEAN, header_line=3)) == RIGHT
    assert contents(read(CLEAN.replace(",", "~"), separator="~")) == RIGHT
    assert contents(read(CLEAN.encode("mac-roman"), encoding="mac-roman")) == RIGHT
    assert read("2019,2020\n1,2\n", header_line=1).names == ["2019", "2020"]
    assert "looks like UTF-8" in read(CLEAN, encoding="cp1252").warnings[0]
    for wrong in ({"separator": "::"}, {"encoding": "hex"}, {"header_line": 9}, {"na": "no"}):
        with pytest.raises(InputError):
            read(CLEAN, **wrong)


def test_a_header_with_no_rows(read):
    table = read(HEADER)
    assert (table.names, table.n_rows, table.find("AGE").kind()) == (NAMES, 0, "empty")


def test_headers_that_resemble_data(read):
    assert read("0,1,y\n5,6,a\n7,8,b\n", expect=["y"]).names == ["0", "1", "y"]
    assert read("id,2019,2020\n1,5,6\n2,7,8\n").names == ["id", "2019", "2020"]
    assert read("a,b,c\n1,x;y,3\n2,z;w,4\n").names == ["a", "b", "c"]


def test_one_column(read, contents):
    assert contents(read("x\n1,5\n2,5\n")) == {"x": [1.5, 2.5]}
    assert contents(read("home town\nNew York\nSan Jose\n")) == {
        "home town": ["New York", "San Jose"]
    }
    assert "empty line" in read("x\n1\n\n2\n").warnings[0]


@pytest.mark.parametrize("text", [ROWS, CLEAN, "|junk line\n" + ROWS, "Patients\n" + ROWS])
def test_names_from_columns(read, contents, text):
    assert contents(read(text, columns=NAMES, expect=["y"])) == RIGHT


def test_a_header_wins_over_columns(read, contents):
    table = read("Y,City,AGE\na,Bern,31\n", columns=NAMES)
    assert contents(table) == {"Y": ["a"], "City": ["Bern"], "AGE": [31]}
    assert read("id,age\n7,31\n", columns=NAMES, expect=["age"]).names == ["id", "age"]


def test_an_answer_is_not_taken_for_a_name(read):
    assert read("1.5,y\n2.5,n\n", columns=["x", "y"], expect=["y"]).n_rows == 2
    assert read("red,y\nblue,n\n", columns=["x", "y"], expect=["y"]).n_rows == 2
    assert read("sex,y\nm,y\nf,n\n", expect=["y"]).names == ["sex", "y"]
    assert read("a,a,n\na,b,n\nb,b,y\n", columns=["a", "b", "y"]).n_rows == 3


def test_rows_above_a_header_are_no_titles(read):
    assert read("64,,\n" + CLEAN, columns=NAMES).n_rows == 5


def test_a_header_written_as_a_comment(read, contents):
    assert contents(read("# " + CLEAN, expect=NAMES)) == RIGHT


def test_the_optional_column_may_be_absent(read, contents):
    assert contents(read("31,Bern\n", columns=NAMES, optional="y")) == {
        "age": [31],
        "city": ["Bern"],
    }
    with pytest.raises(InputError, match=r"2 columns.*3 names"):
        read("31,Bern\n", columns=NAMES)


@pytest.mark.parametrize("first", ["64", "64,Bern", "?", "4O", "64;Bern;a"])
def test_a_short_first_row_is_no_title(read, first):
    with pytest.raises(InputError, match="line 1: "):
        read(f"{first}\n{ROWS}", columns=NAMES)


def test_totals(read):
    rows = "site,n,m\na,1,5\nb,2,6\nc,3,7\nd,4,8\n"
    for last, n_rows in (("Total,10,26", 4), (",10,26", 4), ("Mean,2.5,6.5", 5)):
        table = read(rows + last)
        assert table.n_rows == n_rows
        assert "line 6" in table.warnings[0]
    assert "line 3" in read(rows.replace("b,", "Subtotal,")).warnings[0]
    assert not read("hip,n\nTotal,1\nPartial,2\nTotal,5\n").warnings


@pytest.mark.parametrize("block_bytes", [7, 2**20])
def test_lines_are_physical_lines(read, contents, monkeypatch, block_bytes):
    monkeypatch.setattr(file, "BLOCK_BYTES", block_bytes)
    table = read('Title\r\n\r\nx,note\r\n1,"a\r\n""b"""\r\n\r\n2,5" nail\r\n3,c\r\n')
    assert contents(table) == {"x": [1, 2, 3], "note": ['a\n"b"', '5" nail', "c"]}
    assert [table.where(row) for row in range(3)] == ["line 4", "line 7", "line 8"]
    assert table.take(np.array([2])).find("x").where(0) == 'bern.csv, line 8, column "x"'


@pytest.mark.parametrize("mark", ".,")
def test_a_large_file_reads_like_a_small_one(read, monkeypatch, mark):
    monkeypatch.setattr(file, "BLOCK_BYTES", 2**18)
    values = np.random.default_rng(0).normal(size=(25_000, 3))
    rows = [[repr(value).replace(".", mark) for value in row] for row in values.tolist()]
    rows[9000][0], rows[9001], rows[15000][0], rows[24000][2] = " ? ", ["NA"] * 3, "-999", "4O"
    values[9000, 0] = values[9001] = values[15000, 0] = np.nan
    lines = [";".join(row) for row in rows]
    lines[20000:20000] = ["", ";;"]
    table = read("a;b;c\n" + "\n".join(lines), missing_values=("-999",))
    assert_array_equal(table.find("a").numbers(), values[:, 0])
    assert_array_equal(table.find("b").numbers(), values[:, 1])
    with pytest.raises(InputError, match='line 24004, column "c": "4O"'):
        table.find("c").numbers()


@pytest.mark.parametrize("word", ["é", "DÉCÉDÉ", "São João", "5 °C ± ½", "€"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
def test_the_first_accent_may_come_late(read, contents, monkeypatch, word, encoding):
    monkeypatch.setattr(file, "BLOCK_BYTES", 256)
    table = read(("x;note\n" + "1;a\n" * 200 + f"2;{word}\n" * 9).encode(encoding))
    assert contents(table)["note"] == ["a"] * 200 + [word] * 9
    assert len(table.warnings) == (encoding == "cp1252")


@pytest.mark.parametrize("padding", range(4))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_letter_may_be_cut_where_the_encoding_is_detected(read, contents, padding, encoding):
    notes = ["a" * (padding + 1), *["\N{GRINNING FACE}é" * 9] * 400]
    table = read("".join(f"1;{note}\n" for note in notes).encode(encoding), columns=["x", "note"])
    assert contents(table)["note"] == notes


def test_an_accent_may_be_the_last_byte(read, contents):
    assert contents(read("x;note\n1;a\n2;café".encode("cp1252")))["note"] == ["a", "café"]


def test_a_large_file_keeps_a_missing_code_in_any_spelling(read):
    rows = "".join(f"{n % 9},25;a\n-999,0;b\n" for n in range(80_000))
    table = read("x;z\n" + rows, missing_values=("-999,0",))
    assert table.find("x").missing().sum() == 80_000


@pytest.mark.parametrize("block_bytes", [7, 2**20])
def test_lines_are_counted_past_line_breaks_and_uneven_empty_rows(read, monkeypatch, block_bytes):
    monkeypatch.setattr(file, "BLOCK_BYTES", block_bytes)
    text = 'x,note\n1,"a\nb"\n \n"",,,\n2, "c, d" \n3,"Big" Joe\n'
    table = read(text)
    assert [table.where(row) for row in range(3)] == ["line 2", "line 6", "line 7"]
    assert set(table.find("note").levels().spellings) == {"a\nb", "c, d", '"Big" Joe'}
    with pytest.raises(InputError, match="line 8: 1 field where 2"):
        read(text + '","\n')


def test_rows_and_cells_longer_than_the_parsers_expect(read):
    row = ",".join(["x" * 90_000] * 15)
    assert read(",".join(f"c{n}" for n in range(15)) + f"\n{row}\n", header_line=1).n_rows == 1
    with pytest.raises(InputError, match=r"line 5, field 2.*the limit"):
        read(CLEAN + f"64,{'x' * 2**21},a\n")
