import pytest

from usage_platform.config import parse_config
from usage_platform.core.errors import ConfigError


def test_currencies_have_one_spelling(tmp_path):
    revenue = parse_config({"revenue": {"currency": "usd", "rates": {"eur": 1.08}}}, tmp_path).revenue
    assert (revenue.currency, revenue.rates) == ("USD", {"EUR": 1.08})


def test_a_file_of_rates_is_found_beside_the_settings(tmp_path):
    (tmp_path / "rates.csv").touch()
    config = parse_config({"revenue": {"currency": "USD", "rates": "rates.csv"}}, tmp_path)
    assert config.revenue.rates == str(tmp_path / "rates.csv")


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"revenue": {"currency": "$"}}, r"revenue.currency: `\$` is no currency"),
        ({"revenue": {"rates": {"EUR": 1.08}}}, "revenue.rates: rates convert into one currency"),
        ({"revenue": {"currency": "USD", "rates": {"EUR": "1,08"}}}, "revenue.rates.EUR: `1,08` is no rate"),
        ({"revenue": {"currency": "USD", "rates": {"EUR": 0}}}, "`0` is no rate"),
        ({"revenue": {"currency": "USD", "rates": {"Euro": 1}}}, "`Euro` is no currency"),
        ({"revenue": {"currency": "USD", "rates": {"USD": 0.9}}}, "worth in USD"),
        ({"revenue": {"currency": "USD", "rates": "EUR=1.08"}}, "there is no file"),
        ({"analysis": {"level": "person"}}, "Choose from: client, profile"),
        ({"accounts": {"key": "team"}, "load": {"stitching": [{"key": "team"}]}}, "is a stitching key"),
    ],
)
def test_what_is_refused(tmp_path, settings, says):
    with pytest.raises(ConfigError, match=says):
        parse_config(settings, tmp_path)
