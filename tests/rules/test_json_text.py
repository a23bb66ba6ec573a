"""The short ways through JSON and the normal form give what the long ways do."""

import json
from decimal import Decimal

import pytest

from scrapy_history.rules.values.json_text import compact_encoder, decoder
from scrapy_history.rules.values.normal_form import normal_json

VALUES = [{"é\n": [1, -0.0, 1e22, None, True, {"a": "\ud800\0"}]}, "é", 5, None, [], float("nan")]


@pytest.mark.parametrize("ensure_ascii", [True, False])
@pytest.mark.parametrize("in_c", [True, False])
def test_values_are_encoded_as_json_does(ensure_ascii, in_c, monkeypatch):
    if not in_c:
        monkeypatch.setattr(json.encoder, "c_make_encoder", None)
    usual = [json.dumps(value, ensure_ascii=ensure_ascii, separators=(",", ":")) for value in VALUES]
    assert list(map(compact_encoder(ensure_ascii=ensure_ascii), VALUES)) == usual


def test_blanks_around_a_value_pass_and_other_text_does_not():
    assert decoder()(" {}") == decoder()("{}\n") == {}
    for damaged in ("", "{} x", "{"):
        with pytest.raises(ValueError, match="char"):
            decoder()(damaged)


@pytest.mark.parametrize(
    "text", ["0.0", "-0.0", "100.0", "-10.05", "0.0001", "1.5e-7", "1.5e16", "inf", "nan"]
)
def test_a_float_has_the_normal_form_of_its_digits(text):
    assert normal_json(float(text)) == normal_json(Decimal(text))


@pytest.mark.parametrize("text", ["a b", " a b ", "a  b", "a\tb", "a\x1fb", "a\xa0b"])
def test_every_blank_becomes_one_space(text):
    assert normal_json(text) == '"a b"'
