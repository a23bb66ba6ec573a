"""The words that shops print around a price, and that leave it as it is.

Only a list can tell "from $5" from "save $5", and "5 € TTC" from "5 Mio €". It names the harmless words, so
that one which it lacks leaves a price unread, and never misread.
"""

import re
from enum import Enum, auto

from scrapy_history.rules.values.plain_prices import HARMLESS


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PRICE = word_set("""
price preis prix precio prezzo preço preu prijs pris hinta hind verð cena cenu cijena
kaina ár ára preț pret fiyat fiyatı цена ціна стоимость вартість τιμή harga giá ราคา
מחיר السعر سعر قیمت कीमत मूल्य 価格 販売価格 定価 价格 售价 现价 價格 售價 가격 판매가 rrp msrp mrp uvp pvp
""")
# Germanic languages join the kind of price to the word.
_COMPOUND = re.compile(r"\w+(?:preis|prijs|pris|hinta)")
_BEFORE = HARMLESS | word_set("""
from starting starts start at as low buy it for just today was regular list retail ab nur jetzt für statt
à a partir de dès seulement maintenant conseillé public habituel desde solo sólo ahora antes oferta
habitual por apenas da partire di listino scontato vanaf nu voor fra från kun endast alk alkaen od jen
pouze len iba již už před slevou tylko teraz regularna promocyjna la doar от від всего από mulai dari từ
chỉ bán เริ่มต้น من از
""")
_AFTER = HARMLESS | word_set("""
ea per piece pc pcs item unit pro je stück stk st pièce unité ud unidad pz pezzo stuk stuks kpl ks kus szt
db buc adet шт бр τεμ 個 个 件 台 개 起 から 부터 tól től à vista
""")
# A tax's state, in one word.
_TAXED = word_set("ht ttc htva tvac brutto netto bruttó nettó net 税込 税込み 税抜 税抜き 税別 含税 含稅")
# These go together: "$5 + shipping" is a price, but "$5 shipping" and "$5+" are not.
_TAXES = word_set("""
vat tax taxes gst hst mwst ust tva taxe iva btw moms mva alv dph áfa pdv ddv kdv ндс пдв ддс φπα impuestos
ppn
""")
_EXTRAS = word_set(
    "shipping delivery postage versand versandkosten livraison envío spedizione verzendkosten card"
)
_LINKS = word_set("""
+ plus inc incl including included inclusive ex exc excl excluding excluded exclusive with without free
inkl inklusive exkl ekskl zzgl hors incluse incluses comprise incluido incluidos incluído inclusa incluso
esclusa escluso con sin sem com más med sis s vč včetně vrátane bez z cu fără inclus dahil hariç с з без
με χωρίς
""")
_FILLERS = word_set("of all and gesetzl gesetzlicher undefined")
_NOTES = _TAXED | _TAXES | _EXTRAS | _LINKS | _FILLERS

_PUNCTUATION = re.compile(r"[\s:.,*!()\[\]/]+")
_INITIALS = re.compile(r"\b(?:[^\W\d]\.){2,}")
# A selector joins two elements' texts with nothing between them: "Sale priceFrom $5".
_JOINED = re.compile(r"(?<=[a-z]{3})(?=[A-Z][a-z])")
_TO_SUFFIX = re.compile(r"^\W*-(?=t[óő]l\b)")
_SHOPS_INITIALS = re.compile(r"[a-z] [A-Z]{2,3} ?:")
_MOST_OWN_WORDS = 2


class Wording(Enum):
    NONE = auto()
    HARMLESS = auto()
    # It says that the number is a price, even with no currency.
    OF_PRICE = auto()


def _split(text: str) -> list[str]:
    text = _INITIALS.sub(lambda initials: initials[0].replace(".", "") + " ", _JOINED.sub(" ", text))
    return [word for word in _PUNCTUATION.split(text.replace("+", " + ").replace("İ", "i").lower()) if word]


def names_tax(text: str) -> bool:
    words = _split(text)
    return not (_TAXES.isdisjoint(words) and _TAXED.isdisjoint(words))


def _is_note(words: set[str]) -> bool:
    """Whether they only say what the price includes."""
    return words <= _NOTES and words.isdisjoint(_TAXES | _EXTRAS) == words.isdisjoint(_LINKS)


def wording(before: str, after: str, has_currency: bool) -> Wording | None:
    """None if a word, or any other mark, may change what the amount means."""
    # Brackets around the amount itself are an accountant's minus.
    if before.count("(") != before.count(")"):
        return None
    leading, following = _split(before), _split(_TO_SUFFIX.sub("", after))
    named = [place for place, word in enumerate(leading) if word in _PRICE or _COMPOUND.fullmatch(word)]
    if named:
        own, leading = leading[: named[0]], leading[named[0] + 1 :]
        # Any kind of price is a price, like "Member price", or "Prezzo SVB" with the shop's initials.
        if len(own) > _MOST_OWN_WORDS or not all(map(str.isalpha, own)) or (own and not has_currency):
            leading += own
        elif len(leading) == 1 and has_currency and _SHOPS_INITIALS.search(before):
            leading = []
    first, last = set(leading) - _BEFORE, set(following) - _AFTER
    # After "+ VAT" or "shipping", the amount is theirs.
    if not (_is_note(first) and _is_note(last) and first.isdisjoint(_EXTRAS | {"+", "plus"})):
        return None
    notes = first | last
    if named or not (notes.isdisjoint(_TAXES) and notes.isdisjoint(_TAXED - {"net", "netto", "brutto"})):
        return Wording.OF_PRICE
    return Wording.HARMLESS if leading or following else Wording.NONE
