import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsde_rl import InputError
from bsde_rl.files.market import read_assets, read_correlation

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
        "\ufeffTicker;Spot;Volatility\r\nAAA;1.250,50;20%\r\nNA;100,00;30 %\r\n;;\r\n0700;7,125;25%\r\n;;\r\n",
        'My book, today\n\nVOL (%),Name,Symbol,Spot\n20,a,AAA,"1,250.50"\n30,b,NA,100\n25,c, 0700 ,7.125',
        "sep=\t\nticker\tspot\tvolatility\t\nAAA\t1 250.5\t.2\t\nNA\t1e2\t0.3\t\n0700\t7.125\t0.25\t\n",
    ],
)
def test_assets_as_people_save_them(saved, text):
    assert read_assets(saved(text)) == MARKET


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
        ("volatility", "volatility,wieght", "'wieght' is unknown"),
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
    assert read_correlation(path, TICKERS) == MATRIX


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
