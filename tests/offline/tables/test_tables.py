from datetime import date, datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from selector.errors import AdpickError
from selector.offline.tables.cells import AMOUNT, COUNT, DAY, FLAG, NAME, PROBABILITY
from selector.offline.tables.columns import Column
from selector.offline.tables.reader import ReadOptions, read_table

COLUMNS = [
    Column("arm", NAME),
    Column("views", COUNT, adds=True),
    Column("spend", AMOUNT, ("cost",), adds=True),
]
CLEAN = "arm,views,spend\nZürich,21400,1234.5\nB,980,7\n"
VALUES = (["Zürich", "B"], [21400, 980], [1234.5, 7])


def values(path, **said):
    table = read_table(path, COLUMNS, ReadOptions(**said))
    return table.labels("arm").names, table["views"].tolist(), table["spend"].tolist()


def column(saved, kind, cells, separator=";", **said):
    text = f"arm{separator}x\n" + "".join(f'a{separator}"{cell}"\n' for cell in cells)
    columns = [Column("arm", NAME), Column("x", kind)]
    return read_table(saved(text), columns, ReadOptions(**said))["x"].tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        '"views", "arm", "spend"\n"21400", "Zürich", "1234.5"\n"980", "B", "7"\n',
        CLEAN.replace("\n", ",\n") + ",,,\n  \n",
        CLEAN.replace("ü", "u\u0308"),
        "sep=;\narm;views;spend\nZürich;21.400;1.234,50 €\nB;980;7 €\n",
        'Ads, by arm; May\n\n"Arm","VIEWS ","Cost (USD)"\nZürich,"21,400","$1,234.50"\nB,980,$7\n',
        "spend|note|views|arm\n1 234,5|x|2.14e4|Zürich\n\n7||980.0|B\n",
        f"```\n{CLEAN}```\n",
        CLEAN + "Total,22380,1241.5\nTotal: account,99999,9999\n",
        CLEAN.replace("B,", "arm,views,spend\nB,"),
        CLEAN.replace("spend\n", "spend\n,-,-\n"),
    ],
)
def test_a_table_reads_the_same_however_it_is_saved(saved, text):
    assert values(saved(text)) == VALUES


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_gives_the_encoding(saved, encoding):
    assert values(saved(CLEAN, encoding=encoding)) == VALUES


def test_a_legacy_encoding_is_asked_for_and_not_guessed(saved):
    path = saved(CLEAN, encoding="cp1252")
    with pytest.raises(AdpickError, match=r"line 2: .*--encoding windows-1252"):
        values(path)
    assert values(path, encoding="windows-1252") == VALUES
    with pytest.raises(AdpickError, match="Unknown encoding"):
        values(path, encoding="ansi-ish")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("arm,views,spend\n", "no rows"),
        ("arm,views\nA,1\n", "no column 'spend'"),
        ("arm,views,spend,Spend\nA,1,2,3\n", "2 columns for 'spend'"),
        (CLEAN + "C,1,200,3\n", "line 4: the values do not fit 3 headings"),
        (CLEAN + '"C,1,2\nD,1,2\n', "line 4: .*quote"),
        (CLEAN + '"C\nc",1,2\n\nD,n/a,2\n', "line 7: views is 'n/a'. It should be a whole number"),
        (CLEAN + "C,1\n", "line 4: spend is empty"),
        (CLEAN + ",22000,1241.5\n", "line 4: arm is empty"),
        ('arm,views,spend,note\nA,1,2,"open\nB,3,4,\n', "line 2: .*close each quote"),
        (CLEAN + "#REF!,1,2\n", "line 4: arm is '#REF!'"),
        ("arm,views,spend\nA,1,$3\nB,2,€4\n", "line 3: .*one currency"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_line(saved, text, message):
    with pytest.raises(AdpickError, match=message):
        values(saved(text))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (CLEAN + "Grand Total,22380,1241.5\n", 4),
        (CLEAN + ",22380,1241.5\n", 4),
        (CLEAN + "合計,22380,1241.51\n", 4),
        (CLEAN + "Total: Account,90000,9000\n", 4),
        (CLEAN.replace("spend\n", "spend\nAll campaigns,22380,1241.5\n"), 2),
        (CLEAN.replace("spend\n", "spend\n --,22380,1241.5\n"), 2),
        (CLEAN.replace("B,", "Swiss Total,21400,1234.5\nB,"), 3),
        ("views,spend,arm\n21400,1234.5,Zürich\n980,7,B\n22380,1241.5,Total\n", 4),
        ("status,arm,views,spend\non,Zürich,21400,1234.5\non,B,980,7\nTotal: Search,--,5,5\n", 4),
        (CLEAN + '\n"© Ads Inc. All rights reserved."\n', 5),
    ],
)
def test_a_totals_row_or_a_notice_is_left_out_and_named(saved, text, line):
    notes = []
    assert values(saved(text), tell=notes.append) == VALUES
    assert len(notes) == 2 and notes[1].startswith(f"Left out line {line}: ")


def test_subtotals_and_a_grand_total_are_all_left_out(saved):
    rows = "A,1,3\nB,2,4\nEast subtotal,3,7\nC,10,1\nD,20,2\nWest subtotal,30,3\n,33,10\n"
    assert values(saved(f"arm,views,spend\n{rows}"))[0] == ["A", "B", "C", "D"]


def test_the_row_of_each_name_that_sums_its_others_is_left_out(saved):
    rows = "A,All,3,7\nA,x,1,3\nA,y,2,4\nB,All,30,3\nB,x,10,1\nB,y,20,2\n"
    assert values(saved(f"arm,ad,views,spend\n{rows}"))[1] == [1, 2, 10, 20]
    assert len(values(saved(f"arm,ad,views,spend\n{rows}B,z,1,1\n"))[1]) == 7


def test_a_row_that_adds_up_by_chance_is_kept_inside_a_table_or_on_request(saved):
    assert len(values(saved("arm,views,spend\nA,1,3\nC,3,7\nB,2,4\n"))[0]) == 3
    assert len(values(saved("arm,views,spend\nA,1,3\nB,1,3\n"))[0]) == 2
    assert len(values(saved("arm,views,spend\nA,1,3\nB,2,4\nC,3,7\n"), keep_totals=True)[0]) == 3


def test_the_columns_used_and_not_used_are_named(saved):
    notes = []
    path = saved("Ad,views,Cost,Paid,Note\nA,1,2,3,x\n")
    assert values(path, headings={"arm": "ad", "spend": "Paid"}, tell=notes.append)[2] == [3]
    assert notes == ["Columns: arm = 'Ad', views, spend = 'Paid'. Not used: ['Cost', 'Note']."]


def test_a_name_that_only_sounds_like_a_total_is_kept(saved):
    assert values(saved(CLEAN + "Toothpaste Total,5,6\n"))[0][-1] == "Toothpaste Total"
    assert values(saved(CLEAN.replace("B,", "Total: War,5,6\nB,")))[0][1] == "Total: War"
    assert values(saved(CLEAN + "Total,5,6\nTotal,7,8\n"))[1] == [21400, 980, 5, 7]


def test_unseen_characters_do_not_make_another_name(saved):
    assert values(saved("arm,views,spend\na b,1,1\na\xa0b,1,1\na b\u200b\0,1,1\n"))[0] == ["a b"]


def test_a_name_guarded_against_spreadsheets_is_read_back(saved):
    assert values(saved("arm,views,spend\n'=a,1,1\n''b,5,5\n'90s,9,9\n"))[0] == ["=a", "'b", "'90s"]


def test_a_long_log_keeps_every_row_in_order(saved):
    rows = "".join(f"a{n % 3},{n},1\n" for n in range(1000))
    assert values(saved(f"arm,views,spend\n{rows}Total,0,0\n"))[1] == list(range(1000))


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        (AMOUNT, ["1.234", "0,5"], [1234, 0.5]),
        (AMOUNT, ["1.234", "0.5"], [1.234, 0.5]),
        (AMOUNT, ["12.000 €", "€ 9.000", "€ -"], [12000, 9000, 0]),
        (AMOUNT, ["CHF 1'234.50"], [1234.5]),
        (AMOUNT, ["₹1,23,456.50"], [123456.5]),
        (COUNT, ["2.551", "1.000", "\uff11\uff12"], [2551, 1000, 12]),
        (PROBABILITY, ["1.000", "25%", "2.5e-2"], [1, 0.25, 0.025]),
        (PROBABILITY, ["0,125"], [0.125]),
        (FLAG, ["Yes", "no", "TRUE", "False", "1", "0.0"], [1, 0, 1, 0, 1, 0]),
    ],
)
def test_cells_are_read_as_their_writer_meant(saved, kind, cells, expected):
    assert column(saved, kind, cells) == expected


@pytest.mark.parametrize(
    ("kind", "cell"),
    [(AMOUNT, cell) for cell in ("nan", "inf", "1e999", "-3", "(3)", "5%", "3k", "1,23,4", "1_0")]
    + [(COUNT, "2.5"), (PROBABILITY, "25"), (FLAG, "2"), (DAY, "2026-02-30"), (DAY, "May")],
)
def test_a_cell_of_the_wrong_kind_is_refused(saved, kind, cell):
    with pytest.raises(AdpickError, match=f"line 2: .* It should be {kind.expected}"):
        column(saved, kind, [cell])


def test_a_number_with_two_readings_is_asked_about(saved):
    with pytest.raises(AdpickError, match=r"line 3: .*point \(12\) or --decimal comma \(12000\)"):
        column(saved, AMOUNT, ["5", "12.000"])
    assert column(saved, AMOUNT, ["5", "12.000"], decimal="comma") == [5, 12000]


def test_commas_in_a_comma_separated_file_group_thousands(saved):
    assert column(saved, AMOUNT, ["12,000"], separator=",") == [12000]
    assert column(saved, AMOUNT, ["12,000", "1,5"], separator=",") == [12, 1.5]


def test_a_comma_in_a_count_groups_thousands_unless_semicolons_hint_otherwise(saved):
    assert column(saved, COUNT, ["52,000"], separator="\t") == [52000]
    with pytest.raises(AdpickError, match="two ways"):
        column(saved, COUNT, ["52,000"])


def test_another_column_settles_the_decimal_mark(saved):
    assert values(saved("arm;views;spend\nA;12.000;0,5\n"))[1] == [12000]


def test_a_column_with_both_decimal_marks_is_refused(saved):
    with pytest.raises(AdpickError, match=r"line 3: x is '2,5'\. That needs --decimal comma"):
        column(saved, AMOUNT, ["1.5", "2,5"])


@pytest.mark.parametrize(
    "cell",
    [
        "2026-01-31",
        "2026-01-31T23:30:00-05:00",
        "2026/1/31",
        "20260131",
        "31.01.26",
        "46053",
        "31/01/2026",
        "1/31/2026 9:15 PM",
        "31-Jan-26",
        "January 31, 2026",
    ],
)
def test_dates_are_read_in_any_clear_spelling(saved, cell):
    assert column(saved, DAY, [cell]) == [date(2026, 1, 31).toordinal()]


def test_a_date_with_two_readings_is_settled_by_the_others_or_asked_about(saved):
    february = date(2026, 2, 1).toordinal()
    assert column(saved, DAY, ["01/02/2026", "13/02/2026"])[0] == february
    assert column(saved, DAY, ["02/01/2026"], dates="month-first") == [february]
    with pytest.raises(AdpickError, match=r"--dates day-first \(2026-02-01\)"):
        column(saved, DAY, ["01/02/2026"])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_gives_its_typed_cells(tmp_path):
    rows = [[], [None, "Title"], [None, "Arm", "Spend", "Day", "Click"]]
    rows += [[None, 7, 1.234, datetime(2026, 1, 31, 9), True], [None, "7", "2.50", "2026-01-31", 0]]
    columns = [Column("arm", NAME), COLUMNS[2], Column("day", DAY), Column("click", FLAG)]
    table = read_table(workbook(tmp_path / "a.XLSX", notes=[["hello"]], data=rows), columns)
    assert table.labels("arm").names == ["7"]
    assert table["spend"].tolist() == [1.234, 2.5]
    assert table["day"].tolist() == [date(2026, 1, 31).toordinal()] * 2
    assert table["click"].tolist() == [1, 0]
    assert table.lines.tolist() == [4, 5]


def test_a_workbook_with_two_tables_asks_which(tmp_path):
    header = ["arm", "views", "spend"]
    path = workbook(tmp_path / "a.xlsx", may=[header, ["A", 1, 2]], june=[header, ["A", 3, 4]])
    with pytest.raises(AdpickError, match="--sheet"):
        values(path)
    assert values(path, sheet="june") == (["A"], [3], [4])


def test_a_damaged_workbook_is_refused(saved):
    with pytest.raises(AdpickError, match=r"cannot read .*a\.xlsx in the format"):
        values(saved(CLEAN, name="a.xlsx"))


@given(st.integers(0, 10**13), st.sampled_from([",.", ".,", " ,", "'."]))
def test_money_is_read_exactly_in_any_locale(tmp_path_factory, cents, marks):
    path = tmp_path_factory.getbasetemp() / "money.csv"
    written = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    path.write_text(f"arm;views;spend\nA;1;{written}\n")
    assert values(path)[2] == [cents / 100]


@given(st.text('A01.,;"$%-e \n\r\0'))
def test_any_text_is_read_or_refused_with_a_message(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_text(CLEAN + text, encoding="utf-8")
    try:
        assert values(path)[0][:2] == VALUES[0]
    except AdpickError as error:
        assert ", line " in str(error)
