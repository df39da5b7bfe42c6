import datetime

from hypothesis import given
from hypothesis import strategies as st

from formrisk.intake.tables.dates import parse_iso_dates
from tests.support.messages import expect_error


@given(
    st.dates(datetime.date(2000, 1, 1), datetime.date(2060, 1, 1)),
    st.sampled_from(
        [
            "%Y-%m-%d",
            "%Y/%m/%d 16:00",
            "%Y%m%d",
            "%d.%m.%Y",
            "%d-%b-%y",
            "%B %d, %Y",
            "%Y년 %m월 %d일",
            "%Y. %m. %d.",
        ]
    ),
)
def test_parses_unambiguous_date_formats(day, date_format):
    serial = str(day.toordinal() - datetime.date(1899, 12, 30).toordinal())
    assert set(parse_iso_dates({day.strftime(date_format): "", serial: ""}).values()) == {day.isoformat()}


def test_rejects_inconsistent_date_orders():
    with expect_error("tables.inconsistent_date_order", location="second"):
        parse_iso_dates({"13/01/2026": "first", "01/13/2026": "second"})
    with expect_error("tables.date_order_mismatch", order="mdy"):
        parse_iso_dates({"13/01/2026": "first"}, "mdy")
