import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsde_rl import InputError
from bsde_rl.files.cells import parse
from bsde_rl.files.points import Layout, Points


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("points")


def opened(folder, text, dim=2, tickers=None, **layout):
    (folder / "points.csv").write_text(text, encoding="utf-8")
    return Points(folder / "points.csv", dim, 1.0, tickers, Layout(**layout))


def read(*arguments, **options):
    return np.vstack([np.column_stack(block) for block in opened(*arguments, **options)]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n-3,0.25\n",
        "x1,x2\n1.5,2\n-3,0.25",
        "\ufeffMy points\n\nX2;X1\r\n2;1,5\r\n;\r\n0,25;\N{MINUS SIGN}3\r\n",
        "Points, today\nid,x_0,x_1,t\na,1.5,2,0\nb,-3,25%,0\n",
        ",a,b\n0,1.5,2\n1,-3,0.25\n",
        "1.5e+00 2.0e+00\n-3.0e+00 2.5e-01\n",
        ",0,1\n0,1.5,2\n1,-3,0.25\n",
        "x2,x1\nUSD,EUR\n2,1.5\n0.25,-3\n",
        "x2 (m), x1 (m)\n2 , 1.5\n0.25 , -3\n",
        '"","x1","x2","note"\n"1",1.5,2,"a,\nb"\n"2",-3,0.25,""\n',
        "  1.5    2\n -3   0.25  \n",
    ],
)
def test_points_as_people_save_them(folder, text):
    assert read(folder, text) == [[0, 1.5, 2], [0, -3, 0.25]]


def test_tickers_times_and_a_single_column(folder):
    assert read(folder, "7203,Time,na\n1,0.5,2\n", tickers=["NA", "7203"]) == [[0.5, 2, 1]]
    assert read(folder, "T,F\n1,2\n", tickers=["F", "T"]) == [[0, 2, 1]]
    assert read(folder, "spot\n90\n100.5\n", dim=1) == [[0, 90], [0, 100.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,2\n", "line 1: the row has 3 cells, but the solution has d = 2"),
        ("a,b,c\n0,1,2\n", "names 3 coordinates"),
        ("x1,x3\n1,2\n", "needs the columns x1 to x2"),
        ("x1,x2\n1,2\n\n1\n", "line 4, column x2: the cell is empty"),
        ("x1,x2\n" + "1,2\n" * 60 + "1,2,3\n", "line 62: the row has more than 2 cells"),
        ("x1,x2\n1,2\n1,inf\n", "line 3, column x2: 'inf' is not a finite"),
        ("oops,oops\n1,2\n1,True\n", "'True' is not a finite"),
        ("t,x1,x2\n2,1,1\n", "line 2, column t: 2 is not between 0 and the horizon"),
        ("x1,x2\n", "holds no rows"),
        *[(f"x2,x1\n{gap},{gap}\n20,10\n", "line 2, .*not a finite") for gap in ("NA", "nan", "#N/A", "-", "%", "$5")],
        *[(f"{gap},{gap}\n3,4\n", "line 1: this row has neither") for gap in ("NA", "NaN", "null", "#DIV/0!", "inf")],
        ("NA,\n3,4\n", "line 1: this row has neither"),
        ("$1,$2\n3,4\n", "line 1: .* mistyped point"),
        ("1,2\nx1,x2\n3,4\n", "line 1: this row of numbers is above the header"),
        ("id,x1\n1,1.5\n", "needs the columns x1 to x2"),
        *[(f"{name},spot\n1,1.5\n", "names 1 coordinates") for name in ("id", "Unnamed: 0", "", "Time (days)")],
        ("S2,S1\n1,2\n", "numbered out of order"),
        ("t,a\nyears,USD\n0.5,1\n", "may be the header"),
        ("# x2 x1\n1,2\n", "does not fit the rows below"),
        ("t,x1,x2\ndays,USD,USD\n1,1,1\n", "could be the time"),
        ("t,time,x1,x2\n0,0,1,1\n", "more than one time"),
        ('x1,x2\n1,"2\n' + "1,2\n" * 200, "line 2: a quote"),
        ("x1;x2\n" + "1;2\n" * 70 + "1.040;2\n", "line 72, column x1: .* --decimal point"),
        ("x1;x2\n" + "1,5;2\n" * 70 + "1.040;2\n", "line 72, column x1: .* --decimal point"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_points(folder, text, message):
    with pytest.raises(InputError, match=message):
        read(folder, text)


@pytest.mark.parametrize(
    "text",
    [
        "# t,x1,x2\n0.2,1,3\n",
        "# t x1 x2\n2.0e-01 1.0e+00 3.0e+00\n",
        "#t a b\n0.2 1 3\n",
        "Time (years),x1,x2\n0.2,1,3\n",
        "x2,x1,time_yrs,price\n3,1,0.2,7.5\n",
        "t,x1,x2\nyears,USD,EUR\n0.2,1,3\n",
        "t,0,1\n0.2,1,3\n",
    ],
)
def test_times(folder, text):
    assert read(folder, text) == [[0.2, 1, 3]]


@pytest.mark.parametrize("name", ["tau", "Time (days)", "maturity", "id", ""])
def test_an_unknown_column_that_could_be_the_time(folder, name):
    text = f"{name},x1,x2\n0.2,1,3\n"
    with pytest.raises(InputError, match=r"--time-column.*--ignore"):
        read(folder, text)
    assert read(folder, text, time_column=name or "1") == [[0.2, 1, 3]]
    assert read(folder, text, ignore=[name or "1"]) == [[0, 1, 3]]


def test_a_first_row_that_may_be_a_header(folder):
    for text, tickers in (("0,1\n20,10\n", None), ("700,5\n20,10\n", ["0700", "0005"])):
        first = text.split()[0].split(",")
        with pytest.raises(InputError, match=r"--no-header.*--columns"):
            read(folder, text, tickers=tickers)
        assert read(folder, text, tickers=tickers, columns=first) == [[0, 20, 10]]
        assert read(folder, text, tickers=tickers, no_header=True) == [[0, *map(float, first)], [0, 20, 10]]
    assert read(folder, "0.5,1,2\n", no_header=True, time_column="1", columns=["3", "2"]) == [[0.5, 2, 1]]
    with pytest.raises(InputError, match="neither names nor numbers"):
        read(folder, "NA,NA\n1,2\n", no_header=True)


def test_a_basket_takes_its_own_tickers_only(folder):
    for text in ("MSFT,AAPL\n20,10\n", "t,F\n1,10\n"):
        with pytest.raises(InputError, match=r"'T' is missing.*--columns"):
            read(folder, text, tickers=["T", "F"])
    assert read(folder, "MSFT,AAPL\n20,10\n", tickers=["T", "F"], columns=["aapl", "msft"]) == [[0, 10, 20]]
    assert read(folder, "t,F,T\n0.5,1,2\n", tickers=["T", "F"]) == [[0.5, 2, 1]]
    assert read(folder, "t,x1,x2\n0.5,1,2\n", tickers=["T", "F"]) == [[0.5, 1, 2]]


def test_notes_say_what_was_left_out_and_assumed(folder):
    notes = " ".join(opened(folder, "Title\nid,a,b\n,m,m\n1,1,2\n", columns=["a", "b"]).notes)
    for part in ("line 1", "line 3", "ignored the column 'id'", "t = 0"):
        assert part in notes
    assert opened(folder, "t,x1,x2\n0,1,2\n").notes == []


@given(
    st.lists(st.tuples(st.floats(0, 1), st.floats(-1e9, 1e9), st.floats(-1e9, 1e9)), min_size=1, max_size=80),
    st.permutations(range(3)),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", "."), (", ", ".")]),
)
def test_every_row_arrives_exactly(folder, rows, order, marks):
    cells = [["t", "x1", "x2"], *([f"{number:.17e}".replace(".", marks[1]) for number in row] for row in rows)]
    text = "\n".join(marks[0].join(row[place] for place in order) for row in cells)
    assert read(folder, text) == [list(row) for row in rows]


@given(st.lists(st.text("0123456789.e+-_ %xf", min_size=1, max_size=6).map(str.strip), min_size=8, max_size=8))
def test_the_fast_reader_takes_a_cell_as_the_slow_one_does(folder, cells):
    for cell in cells:
        text = f"x1,x2\n0.5,1\n{cell},1\n"
        if parse(cell) is None:
            with pytest.raises(InputError, match="line 3"):
                read(folder, text)
        else:
            assert read(folder, text)[1] == [0, parse(cell), 1]
