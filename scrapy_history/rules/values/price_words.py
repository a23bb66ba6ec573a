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
# Kinds of price that are still the item's, as "monthly", "shipping" and "Kilo" are not.
_KINDS = word_set("""
your my new old current original normal standard special offer deal discount discounted reduced promo final
total best low lowest online web internet store shop member members club selling purchase asking base unit
item product market recommended suggested clearance trade wholesale today's
unser ihr neuer alter aktueller regulärer verkaufs kauf angebots aktions sonder listen end gesamt einzel
stück fest laden mitglieds vorteils notre votre nouveau ancien nuestro tu nosso seu nostro tuo onze uw jouw
verkoop advies actie vraag leden vår vårt din ordinarie ord kampanj medlems tilbuds salgs försäljnings
normaali tarjous myynti naše naša vaše vaša běžná bežná akční akciová původní pôvodná nasza twoja akciós
наша ваша новая старая розничная satış indirimli
""")
# Germanic languages and Finnish join the kind of price to the word.
_COMPOUND = re.compile(r"(?<=\w)(?=(?:preis|prijs|pris|hinta)\b)")
_BEFORE = HARMLESS | word_set("""
from starting starts start at as low buy it for just today was regular list retail ab nur jetzt für statt
à a partir de dès seulement maintenant conseillé public habituel desde solo sólo ahora antes oferta
habitual por apenas da partire di listino scontato vanaf nu voor fra från kun endast alk alkaen od jen
pouze len iba již už před slevou tylko teraz regularna promocyjna la doar от від всего από mulai dari từ
chỉ bán เริ่มต้น من از
""")
_PIECES = word_set("""
each ea piece pc pcs item unit stück stk st pièce unité ud unidad pz pezzo stuk stuks kpl ks kus szt
db buc adet шт бр τεμ 個 个 件 台 개
""")
_AFTER = HARMLESS | _PIECES | word_set("per pro je 起 から 부터 tól től à vista")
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
_SHOPS_INITIALS = re.compile(r"[a-z] [A-Z]{3} ?:")


class Wording(Enum):
    NONE = auto()
    HARMLESS = auto()
    # It says that the number is a price, even with no currency.
    OF_PRICE = auto()


def _split(text: str) -> list[str]:
    text = _INITIALS.sub(lambda initials: initials[0].replace(".", "") + " ", _JOINED.sub(" ", text))
    text = _COMPOUND.sub(" ", text.replace("+", " + ").replace("İ", "i").lower())
    return [word for word in _PUNCTUATION.split(text) if word]


def may_count(after: str) -> bool:
    """Whether the digits before these words could be a number of pieces."""
    return not _PIECES.isdisjoint(_split(after)[:1])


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
    named = not _PRICE.isdisjoint(leading)
    # "Prezzo SVB:" has the shop's initials.
    if len(leading) == 2 and leading[0] in _PRICE and has_currency and _SHOPS_INITIALS.search(before):
        leading.pop()
    first, last = set(leading) - _BEFORE - _PRICE, set(following) - _AFTER
    if named:
        first -= _KINDS
    # After "+ VAT" or "shipping", the amount is theirs.
    if not (_is_note(first) and _is_note(last) and first.isdisjoint(_EXTRAS | {"+", "plus"})):
        return None
    notes = first | last
    if named or not (notes.isdisjoint(_TAXES) and notes.isdisjoint(_TAXED - {"net", "netto", "brutto"})):
        return Wording.OF_PRICE
    return Wording.HARMLESS if leading or following else Wording.NONE
