import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.evaluation.intervals import Estimate
from evenhand.report.axes import Scale
from evenhand.report.charts import PALETTE, Axis, Bars, Rule, Series, bars, plot, split_bars
from evenhand.report.markup import number
from evenhand.report.page import Card, Section, cards, facts, inline, notes, page, table

UNIT = Axis(low=0, high=1)
values = st.lists(st.none() | st.floats(-1e9, 1e9) | st.sampled_from([np.nan, np.inf]), max_size=6)


def test_a_line_and_its_band_are_where_the_data_is(read):
    drawn = read(plot("t", [Series("a", [0, 1], [0.2, 0.9], [0.1, 0.8], [0.3, 1])], UNIT, UNIT))
    assert [path["d"] for path in drawn.all("path")] == ["M0 900h0L1000 200L1000 0L0 700", "M0 800h0L1000 100"]


def test_a_missing_value_breaks_the_line(read):
    drawn = read(plot("t", [Series("a", [0, 0.25, 0.5, 1], [0, 0.5, None, 1])], UNIT, UNIT))
    assert drawn.all("path", "curve")[0]["d"] == "M0 1000h0L250 500M1000 0h0"


def test_bars_start_at_zero_on_both_sides(read):
    drawn = read(bars("t", "abc", [Bars("x", [-1, 3, None], [-1, 1, None], [0, 3, None])], Axis(low=-1, high=3)))
    assert [(bar["x"], bar["width"]) for bar in drawn.all("rect")] == [("0.0%", "25.0%"), ("25.0%", "75.0%")]
    assert [(line["x1"], line["x2"]) for line in drawn.all("line", "whisker")] == [
        ("0.0%", "25.0%"),
        ("50.0%", "100.0%"),
    ]


def test_a_log_axis_spaces_powers_evenly():
    scale = Scale.fit(Axis(log=True), [[0, 1, 1000]])
    places, labels = zip(*scale.marks, strict=True)
    assert labels == ("1", "10", "100", "1,000")
    assert np.ptp(np.diff(places)) < 0.02


@given(values, st.booleans(), st.booleans())
def test_any_values_fit_their_axis_with_distinct_labels(data, log, percent):
    scale = Scale.fit(Axis(log=log, percent=percent), [data])
    places = scale.place(data)
    assert not ((places < -1e-6) | (places > 100 + 1e-6)).any()
    assert 1 <= len({label for _, label in scale.marks}) == len(scale.marks) <= 7


@given(values, st.sampled_from(["line", "points", "joined", "area", "cloud", "reference", "ring"]))
def test_any_values_give_only_finite_coordinates(data, style):
    html = plot("t", [Series("a", data, data[::-1], data, data, style)], Axis(), Axis(log=True))
    html += bars("t", ["c"] * len(data), [Bars("a", data, data, data)])
    assert not re.search(r"nan|inf|None", html)


@given(st.floats(1e-9, 1e9), st.booleans())
def test_a_number_keeps_its_size(value, percent):
    shown = float(number(value, percent=percent).rstrip("%").replace(",", "")) / (100 if percent else 1)
    assert shown == pytest.approx(value, rel=0.34)


def test_a_curve_of_a_million_points_stays_small():
    x = np.linspace(0, 1, 1_000_000)
    assert len(plot("t", [Series("a", x, x**3)], UNIT, UNIT)) < 25_000


def test_series_differ_in_more_than_colour(read):
    def drawn(style):
        return read(plot("t", [Series("", [0, 1], [n, n], style=style) for n in range(16)], UNIT, Axis()))

    assert len({(path["stroke"], path["stroke-dasharray"]) for path in drawn("line").all("path", "curve")}) == 16
    markers = drawn("points").all("path", "marker")
    assert len({(path["fill"], path["d"]) for path in markers}) == 16
    assert len({path["d"] for path in markers[:10]}) == 5
    assert {path["fill"] for path in markers} == set(PALETTE)


def test_every_string_stays_text(read, awkward):
    def built(name):
        series = [Series(name, [0], [1], style="points", labels=[name]), Series(name, [0, 1], [0, 1])]
        blocks = [
            name,
            plot(name, series, Axis(name, ticks={0: name}), Axis(name), rules=[Rule(name, x=0)], caption=name),
            bars(name, [name], [Bars(name, [1]), Bars(name, [2])], Axis(name), caption=name),
            split_bars(name, [name], {name: [0.5], name + "!": [0.5]}, caption=name),
            table([name] * 5, [[name, Estimate(1, 0, 2), None, 3, name]], title=name, caption=name),
            cards([Card(name, name, name, "good", [(name, name)], name)] * 3),
            facts({name: name}, title=name),
            notes([name]),
        ]
        return read(page(name, [Section(name, blocks)] * 3, subtitle=name))

    plain, odd = built("plain"), built(awkward)
    assert [(tag, list(found)) for tag, found in odd.elements] == [(tag, list(found)) for tag, found in plain.elements]
    assert awkward in odd.pieces


def test_a_notebook_gets_the_whole_page_in_a_sandbox(read, awkward):
    [(tag, frame)] = read(inline(page(awkward, []))).elements
    assert tag == "iframe"
    assert frame["sandbox"] == "allow-scripts allow-downloads"
    assert awkward in read(frame["srcdoc"]).pieces
