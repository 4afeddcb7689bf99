import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsde_rl import InputError
from bsde_rl.files.correlation import read_correlation
from bsde_rl.files.market import read_assets

TICKERS = ["AAA", "NA", "0700"]
ASSETS = "ticker,spot,volatility\nAAA,1250.5,0.2\nNA,100,0.3\n0700,7.125,0.25\n"
MARKET = {
    "tickers": TICKERS,
    "spots": [1250.5, 100, 7.125],
    "volatilities": [0.2, 0.3, 0.25],
    "weights": [1 / 3] * 3,
    "dividends": [0.0] * 3,
}
CORRELATION = ",AAA,NA,0700\nAAA,1,0.5,0.2\nNA,0.5,1,-0.3\n0700,0.2,-0.3,1\n"
MATRIX = [[1, 0.5, 0.2], [0.5, 1, -0.3], [0.2, -0.3, 1]]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("market") / "table.csv"

    def save(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        ASSETS,
        ASSETS.replace("volatility", "volatility,note") + ",,,closing prices\n",
        "\ufeffTicker;Spot;Volatility\r\nAAA;1.250,50;20%\r\nNA;100,00;30 %\r\n;;\r\n0700;7,125;25%\r\n;;\r\n",
        'My book, today\n\nVOL (%),Name,Symbol,Spot\n20,a,AAA,"1,250.50"\n30,b,NA,100\n25,c, 0700 ,7.125',
        "sep=\t\nticker\tspot\tvolatility\t\nAAA\t1 250.5\t.2\t\nNA\t1e2\t0.3\t\n0700\t7.125\t0.25\t\n",
        "ticker,spot,volatility,note\nAAA,1250.5,0.2,tech; US\nNA,100,0.3,a; b|c\n0700,7.125,0.25,Russell 2000; EU\n",
        'ticker,note,spot,volatility\nAAA,"two\n\nlines, ""long""",1250.5,0.2\nNA,5" disk,100,0.3\n0700,,7.125,0.25\n',
        ",ticker,spot,volatility,id\n0,AAA,1250.5,0.2,17\n1,NA,100,0.3,4\n2,0700,7.125,0.25,9\n",
    ],
)
def test_assets_as_people_save_them(saved, text):
    assert read_assets(saved(text))[0] == MARKET


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("0.3", "20", r"table.csv, line 3, column volatility: '20' would mean 2000%"),
        ("NA,", "aaa,", "line 3: the ticker 'aaa' is repeated from line 2"),
        (",100,", ",,", "line 3, column spot: the cell is empty"),
        (",0.3", "", "line 3, column volatility: the cell is empty"),
        (",100,", ",-5,", "line 3, column spot: '-5' must be a positive"),
        (",100,", ",nan,", "'nan' is not a finite number"),
        (",100,", ',"1,000",', "may be a decimal or thousands"),
        (",100,", ",100,5,", "line 3: the row has 4 cells"),
        ("volatility\nAAA,1250.5,0.2", "volatility,wieght\nAAA,1250.5,0.2,1", "'wieght' is unknown"),
        ("volatility", "volatility,vol", "the column volatility appears twice"),
        ("spot", "spot (%)", "a spot must be a price"),
        ("ticker", "ZZZ,5,0.1\nticker", "line 1: this row of numbers is above the header"),
        ("NA,", '"NA,', "line 3: a quote .* is not closed"),
        ("0.25\n", '"0.25', "line 4: a quote .* is not closed"),
        ("NA,100,0.3\n0700", '"NA,100,0.3\n"0700"', "line 3: a quote .* is not closed"),
        pytest.param("NA,", '"' + "x" * 200_000, "line 3: a quote .* is not closed", id="long quote"),
        ("volatility", "sigma", "the column volatility is missing"),
        (ASSETS, "\n\n", "is empty"),
    ],
)
def test_bad_assets(saved, before, after, message):
    with pytest.raises(InputError, match=message):
        read_assets(saved(ASSETS.replace(before, after)))


def test_another_encoding_is_named(saved):
    with pytest.raises(InputError, match="UTF-8"):
        read_assets(saved(ASSETS, "utf-16"))


@given(st.permutations(range(3)), st.sampled_from(",;\t"), st.sampled_from(["both", "lower", "upper"]), st.booleans())
def test_any_order_separator_and_triangle_gives_the_same_matrix(saved, order, separator, side, titled):
    path = saved("Correlations, one year\n\n" * titled)
    with path.open("a", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(["ticker", *(TICKERS[index].lower() for index in order)])
        for i, row in enumerate(order):
            hidden = {"both": (), "lower": range(i + 1, 3), "upper": range(i)}[side]
            cells = ["" if j in hidden else str(MATRIX[row][column]) for j, column in enumerate(order)]
            writer.writerow([TICKERS[row], *(cell.replace(".", "," if separator == ";" else ".") for cell in cells)])
    assert read_correlation(path, TICKERS)[0] == MATRIX


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("NA,0.5", "NA,0.4", "line 2, column NA: the matrix is not symmetric"),
        ("NA,0.5", "NA,", "line 3, column AAA: the cell is missing"),
        ("NA,0.5,1", "NA,0.5,0.9", "must be 1, on the diagonal"),
        ("0.5", "50", "must be between -1 and 1"),
        ("-0.3", "-0.99", "not positive semi-definite"),
        ("\nNA", "\nZZZ", "line 3: the ticker 'ZZZ' is unknown"),
        ("\nNA", "\nAAA", "line 3: the ticker 'AAA' is repeated"),
        ("0700,0.2,-0.3,1\n", "", "the row for the ticker '0700' is missing"),
    ],
)
def test_bad_correlations(saved, before, after, message):
    with pytest.raises(InputError, match=message):
        read_correlation(saved(CORRELATION.replace(before, after)), TICKERS)


def with_column(heading, cells=("0.5", "0.3", "0.2"), text=ASSETS):
    return "".join(f"{line},{cell}\n" for line, cell in zip(text.splitlines(), (heading, *cells), strict=True))


@pytest.mark.parametrize(
    "heading", ["Portfolio Weight", "Allocation", "Shares", "w", "q", "Annual Dividend", "%", "id"]
)
def test_an_unknown_column_of_numbers_is_refused_until_it_is_settled(saved, heading):
    path = saved(with_column(heading))
    with pytest.raises(InputError, match=r"pde\.columns\.weight=.*pde\.columns\.dividend=.*pde\.ignore="):
        read_assets(path)
    market, notes = read_assets(path, ignore=heading.upper())
    assert market == MARKET
    assert f"ignored the column {heading!r}" in notes["tickers"][0]
    assert "equal weights" in notes["weights"][0]
    for role, name in (("weight", heading), ("dividend", 4)):
        assert read_assets(path, {role: name}, percent=False)[0] == MARKET | {f"{role}s": [0.5, 0.3, 0.2]}


@pytest.mark.parametrize("cells", [("", "-", "2%"), ("$1.20", "$0", "n/a")])
def test_a_few_numbers_are_enough_for_doubt(saved, cells):
    with pytest.raises(InputError, match="could be the dividend"):
        read_assets(saved(with_column("Payout", cells, with_column("weight"))))


def test_other_numbers_are_ignored_when_no_role_is_empty(saved):
    market, notes = read_assets(saved(with_column("beta", text=with_column("dividend", text=with_column("weight")))))
    assert market["weights"] == market["dividends"] == [0.5, 0.3, 0.2]
    assert list(notes) == ["tickers"]
    assert "'beta'" in notes["tickers"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"wieght": "w"}}, "pde.columns gives"),
        ({"columns": {"weight": "v"}}, "'v' is missing"),
        ({"columns": {"weight": "w"}, "ignore": ["w"]}, "one column twice"),
        ({"decimal": "."}, "point or"),
        ({"percent": "no"}, "true or false"),
    ],
)
def test_bad_overrides(saved, options, message):
    with pytest.raises(InputError, match=message):
        read_assets(saved(with_column("w")), **options)


@pytest.mark.parametrize("separator", ";\t|")
@pytest.mark.parametrize(
    ("spot", "volatility", "point", "comma"),
    [("1.040", "22%", 1.04, 1040), ("1,040", "22%", 1040, 1.04), ("1,040", "0.22", 1040, 1.04)],
)
def test_thousands_or_decimals(saved, separator, spot, volatility, point, comma):
    path = saved(f"ticker;spot;volatility\nA;{spot};{volatility}\n".replace(";", separator))
    with pytest.raises(InputError, match=r"pde\.decimal=point"):
        read_assets(path)
    assert [read_assets(path, decimal=mark)[0]["spots"] for mark in ("point", "comma")] == [[point], [comma]]


@pytest.mark.parametrize(
    ("text", "field", "written"),
    [
        (ASSETS.replace("volatility", "Volatility (%)"), "volatilities", [0.2, 0.3, 0.25]),
        (with_column("Weight %"), "weights", [0.5, 0.3, 0.2]),
        (with_column("div [%]"), "dividends", [0.5, 0.3, 0.2]),
    ],
)
def test_fractions_under_a_percent_heading(saved, text, field, written):
    with pytest.raises(InputError, match=r"pde\.percent=true"):
        read_assets(saved(text))
    assert read_assets(saved(text), percent=False)[0][field] == written
    assert read_assets(saved(text), percent=True)[0][field] == [number / 100 for number in written]


@given(
    st.lists(st.text('ab ,;|\t"\n', max_size=12), min_size=3, max_size=3),
    st.permutations(range(4)),
    st.sampled_from(",;\t|"),
)
def test_no_note_changes_the_market(saved, notes, order, separator):
    rows = [[*line.split(","), note] for line, note in zip(ASSETS.splitlines(), ["note", *notes], strict=True)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([row[place] for place in order] for row in rows)
    assert read_assets(saved(text.getvalue()))[0] == MARKET


@pytest.mark.parametrize(
    "text",
    [
        "".join(f",{line}\n" for line in CORRELATION.splitlines()),
        CORRELATION[1:],
        "AAA,NA,0700,\n1,,,AAA\n0.5,1,,NA\n0.2,-0.3,1,0700\n",
        CORRELATION.replace(",", ";").replace(";1", ";1.000"),
        ",X,AAA,NA,0700\nX,1,NaN,,7\nAAA,NaN,1,0.5,0.2\nNA,,0.5,1,-0.3\n0700,7,0.2,-0.3,1\n",
    ],
)
def test_correlations_as_people_save_them(saved, text):
    assert read_correlation(saved(text), TICKERS)[0] == MATRIX


@pytest.mark.parametrize("text", [CORRELATION, CORRELATION[1:], ",AAA,NA,0700\nAAA,1\nNA,0.5,1\n0700,0.2,-0.3,1\n"])
def test_a_part_of_a_larger_matrix(saved, text):
    matrix, (note,) = read_correlation(saved(text), ["0700", "NA"])
    assert matrix == [[1, -0.3], [-0.3, 1]]
    assert "ignored 'AAA'" in note
    assert read_correlation(saved(text), ["NA"])[0] == [[1]]


def three(near, far):
    return f",AAA,NA,0700\nAAA,1\nNA,{near},1\n0700,{far},{near},1\n"


@pytest.mark.parametrize("text", [three("0.71", "0"), three("71%", "0%")])
def test_a_rounded_matrix_is_repaired_with_a_note(saved, text):
    matrix, (note,) = read_correlation(saved(text), TICKERS)
    assert 0.705 <= matrix[0][1] < 0.71
    assert "repaired" in note


@pytest.mark.parametrize("text", [three("0.7100", "0.0000"), three("0.72", "0"), three("0.9", "0.5"), three("1", "0")])
def test_a_matrix_beyond_its_rounding_is_refused(saved, text):
    with pytest.raises(InputError, match="not positive semi-definite"):
        read_correlation(saved(text), TICKERS)


@given(st.integers(0, 10**6), st.integers(3, 40), st.integers(3, 12), st.integers(2, 5))
def test_any_rounded_sample_correlation_is_read_within_its_rounding(saved, seed, size, days, places):
    written = np.corrcoef(np.random.default_rng(seed).normal(size=(size, days))).round(places)
    tickers = [f"S{index}" for index in range(size)]
    rows = [[name, *(f"{cell:.{places}f}" for cell in row)] for name, row in zip(tickers, written, strict=True)]
    matrix = np.array(read_correlation(saved("\n".join(map(",".join, [["", *tickers], *rows]))), tickers)[0])
    assert abs(matrix - written).max() <= 0.5 * 10**-places + 1e-12
    assert (matrix.diagonal() == 1).all()
    assert np.linalg.eigvalsh(matrix)[0] > -1e-5
