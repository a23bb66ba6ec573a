"""Prices as sites print them are read, and nothing else is."""

from decimal import Decimal

import pytest
from babel import Locale
from babel.numbers import format_compact_currency, format_currency, get_currency_precision
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_history.rules.values import plain_prices, prices
from scrapy_history.rules.values.normalisers import NAMED
from scrapy_history.rules.values.prices import Price, read_decimal, read_price

pytestmark = pytest.mark.core

READ = """
AU $24.50 | 24.5 AUD; $80 U.S. | 80 USD; SGD$4.90 | 4.9 SGD; Starting at $1,049 | 1049 USD;
Member price: $42 | 42 USD; Sale priceFrom $39.00 | 39 USD; Regular price Rs. 1,499.00 | 1499;
MRP ₹2,999 (Incl. of all taxes) | 2999 INR; £1,250 + VAT | 1250 GBP; Price incl. VAT: £5 | 5 GBP;
£10.00 (£12.00 inc VAT) | 10 GBP; 48.50 ex GST | 48.5;
19,99 € inkl. 19% MwSt., zzgl. Versandkosten | 19.99 EUR; Verkaufspreis 5 € | 5 EUR;
ab 2.399 € | 2399 EUR; à partir de 49,90 € HT | 49.9 EUR; 12€50 | 12.5 EUR; € 1.095,- | 1095 EUR;
1.095.- | 1095; 59,00 € (-15%) | 59 EUR; $19. 95 | 19.95 USD; $19.99$19.99 | 19.99 USD;
$4.20/each | 4.2 USD; fra 1.299 kr. | 1299; 249:- | 249; Fr. 89.– | 89 CHF; R 1,299 | 1299 ZAR;
S/ 129.90 | 129.9 PEN; 11,30 Br | 11.3 Br; 9.500 KD | 9.5 KWD; 12 990 Ft-tól | 12990 HUF;
1.499 TL KDV Dahil | 1499 TRY; от 2 490 р. | 2490 RUB; -500 р. | -500 RUB; 3,300円（税込） | 3300 JPY;
99元起 | 99 CNY; 1,290 บาท | 1290 THB; 149 ر.س | 149 SAR; ۲۵۰,۰۰۰ تومان | 250000 تومان;
₹१,२९९ | 1299 INR; \u200f89.90 \u200f₪ | 89.9 ILS; 5 ₡ | 5 CRC;
35€ 99 | 35.99 EUR; 12 € 50 TTC | 12.5 EUR; 19 ,99 € | 19.99 EUR; $19 .99 | 19.99 USD;
S/.59 | 59 PEN; B/.25 | 25 PAB; ₹.499 | 499 INR; ৳.500 | 500 BDT; €.120 | 120 EUR; Rs .499 | 499;
£.50 | 0.5 GBP; 1 299 € each | 1299 EUR; $1 299.00 each | 1299 USD; –49,99 € | -49.99 EUR;
25.000 IQD | 25000 IQD; 25,000 IQD | 25000 IQD; 1.500 FCFA | 1500 XAF; PLN 6,499 | 6499 PLN;
R$ 5,899 | 5899 BRL; 1,299 kr | 1299; 6,499 zł | 6499 PLN;
15,000 руб. | 15000 RUB; 1,299.00 zł | 1299 PLN; Angebotspreis 5 € | 5 EUR; Your price: $7 | 7 USD;
Rs. 499/- | 499; 99p | 0.99 GBP; 5¢ each | 0.05 USD; Php 1,299 | 1299 PHP; U$S 100 | 100 USD;
Gs. 150.000 | 150000 PYG; 1 299,00 DH | 1299 DH; 120 000 сум | 120000 UZS
"""
UNREAD = {
    "ranges": "$10 to $20; 10-20 €; von 5 bis 10 €; Up to $500; Under £20; $49+; - $44.99",
    "quantities": "3 for £5; 3 x 2,50 €; Two for $10; 5 for $5; $5/month; 4,99 €/kg; 5 € 10 Stk; "
    "Price per kg: 5 €",
    "joined quantities": "$5 100 pcs; $25 250 each; €5 100 Stk.; $5, 10 pcs",
    "two prices in euros": "€49 €39; 49 € 39 €; 49€39€; €120 €99; 49 €39; EUR 49 € 39",
    "other labels": "Kilopreis 12,90 €; Grundpreis: 2 €; Monthly price $9; Shipping price: $4.99; "
    "Literprijs € 2; Price KG: 5 €",
    "dashes": "– 49,99 €; - 5; € - 5; Price-$5",
    "marks": "2.899 ₾; €.99; $.500; €.099",
    "units": "6 ft; 12 FT; 500 gs; 720p",
    "two prices": "Was £30 Now £22; $15 (was $20); 12,99 € 19,99 €; $5.00 €5.00; £10.00 (£2.00 inc VAT)",
    "other amounts": "Save $5; $5 off; 5 € Rabatt; Price drop: $5; $4.99 shipping; + $5 shipping; "
    "+ VAT £2; ($5.00)",
    "percentages": "-15%; 30 % Rabatt; 19% MwSt.; $5 20%",
    "multipliers": "$2.5M; $5 BN; 5k; 1,2 Mio. €; 3,5 млн руб.; R$ 300 mil; ₹45 Lakh; 3.5万円; 40 k€; "
    "500 bin TL",
    "ambiguities": "$1.299; € 1.299; ab 1,299 €; 129.900; $5 cad; $..75,333; .99¢",
    "no money": "iPhone 15; Size 10; 4.5 stars; ab 18; Canon R5; 50000 KM; 1.75 L; 2.50 kgs; "
    "16.00 ft; from 6 ft; top 10; DIN 933; Gift card $25; 38, 40; 12:30; 15.08.2017; "
    "Free",
}


@pytest.mark.parametrize("row", [row.strip() for row in READ.split(";")])
def test_a_printed_price(row):
    text, _, wanted = row.partition("|")
    amount, _, currency = wanted.strip().partition(" ")
    assert read_price(text) == Price(Decimal(amount), currency or None)


@pytest.mark.parametrize("kind", UNREAD)
def test_what_is_not_one_price_stays_unread(kind):
    assert [text for text in UNREAD[kind].split("; ") if read_price(text)] == []


@pytest.mark.parametrize(
    ("locale", "currency"),
    [
        ("de", "EUR"),
        ("he", "ILS"),
        ("ar_SA", "SAR"),
        ("bn", "BDT"),
        ("ka", "GEL"),
        ("vi", "VND"),
        ("es_PE", "PEN"),
    ],
)
def test_a_countrys_own_format_is_read_and_its_millions_are_not(locale, currency):
    for amount in (7, 1299, 1234567, -45):
        assert read_price(format_currency(amount, currency, locale=locale)) == Price(
            Decimal(amount), currency
        )
    assert read_price(format_compact_currency(2_000_000, currency, locale=locale)) is None


@pytest.mark.parametrize(
    ("text", "with_comma", "with_dot"),
    [
        ("€ 1,799", "1.799", "1799"),
        ("ab 1.799 €", "1799", "1.799"),
        ("R$ 5,899", "5.899", "5899"),
        ("-1.799", "-1799", "-1.799"),
        ("12.50 €", "12.5", "12.5"),
        ("1.234,50 €", "1234.5", "1234.5"),
    ],
)
def test_a_decimal_mark_settles_only_what_is_in_doubt(text, with_comma, with_dot):
    wanted = [Decimal(with_comma), Decimal(with_dot)]
    assert [read_price(text, mark).amount for mark in ",."] == wanted
    assert [read_decimal(text.strip("ab €R$"), mark) for mark in ",."] == wanted


def test_what_is_listed_of_currencies_is_as_cldr_has_it():
    whole = {code for code in plain_prices.CODES if get_currency_precision(code) == 0}
    assert whole >= prices._WHOLE  # CLDR's releases differ on a few more, such as RSD
    countries = {code: Locale.parse(f"und_{code[:2]}") for code in prices._DOT_FOR_THOUSANDS}
    assert {code for code, at in countries.items() if at.number_symbols["latn"]["decimal"] != ","} == set()


def test_the_parts_of_a_price_may_have_any_known_sign():
    assert NAMED["price"]({"amount": 5, "currency": "р."}) == Price(Decimal(5), "RUB")
    assert NAMED["price"]({"amount": 5, "currency": "apples"}) is None


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*"0159.,-' $€%()+:/R²٣", "00", "US", "VAT", "inc", "kr", "from"]), max_size=9)
)
def test_no_text_raises(parts):
    price = read_price("".join(parts))
    assert price is None or price.amount.is_finite()
