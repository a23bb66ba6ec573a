"""The Compare page, which must agree with `compare`."""

from scrapy_history.answers.compare_screens import Comparer
from scrapy_history.rules.times import to_micros
from scrapy_history.store.queries.lookups import all_datasets
from tests.support.recording import Recording, Run, Visit, schema
from tests.support.viewer import Visitor

FLAT = schema(id="key", price="tracked:price", stock="tracked")
SIZED = schema(id="key", **{"sizes.name": "key", "sizes.price": "tracked"})


def crawl(past, dataset, number, items, declared=FLAT):
    Recording(past.store, Run(number, [Visit(f"/{dataset}", items)], schema=declared), dataset).end()
    past.settle()


def gtin(number):
    digits = f"{number + 10**10}"
    return digits + str(-sum(int(d) * (1 if at % 2 else 3) for at, d in enumerate(digits)) % 10)


def goods(shop, numbers, price, zeros=""):
    return [{"id": f"{shop}{n}", "gtin": zeros + gtin(n), "price": price, "stock": "yes"} for n in numbers]


def test_its_screens_add_up_to_the_table_of_compare(past, store_address):
    twins = [item | {"id": f"twin{n}"} for n, item in enumerate(goods("a", [4] * 9, "$1"))]
    crawl(past, "a", 1, [*goods("a", range(0, 40, 2), "$5"), *twins, {"id": "codeless", "price": "$2"}])
    crawl(past, "b", 1, goods("b", range(0, 60, 3), "$4", zeros="0"))
    history = Visitor(past.store, past.now).history
    for match in (None, "gtin"):
        comparer = Comparer(
            past.store, all_datasets(past.store), "gtin", "price", match, to_micros(past.now())
        )
        rows, after = comparer.screen("", 3)
        while after:
            more, after = comparer.screen(after, 3)
            rows += more
        assert rows == list(history.compare(on="gtin", field="price", match=match))


def test_it_finds_the_code_and_the_price_by_itself_and_says_what_is_stale(past):
    crawl(past, "a", 1, goods("a", range(9), "$5"))
    crawl(past, "b", 1, goods("b", range(9), "$4", zeros="00"))
    crawl(past, "b", 2, goods("b", range(1, 9), "$3", zeros="00"))
    page = Visitor(past.store, past.now).get("/compare")
    assert page.texts("h1") == ["Compare price by gtin"] and len(page.keys) == 9
    first, second = (page.texts(f"tbody tr:nth-child({n}) td") for n in (1, 2))
    assert "$4 missing last seen" in first[1] and "lowest" not in first[1] and second == ["$5", "lowest $3"]
    product = page.follow(gtin(1).zfill(14))
    assert product.texts(".legend li") == ["a", "b"]
    assert product.follow("Evidence for b").texts("dd ins") == ["$3"]


def test_barcodes_beat_the_shops_own_numbers_and_a_guess_is_called_one(past):
    for shop, first, zeros in (("a", 0, ""), ("b", 120, "0")):
        items = goods("", range(first, first + 130), "$5", zeros)
        items = [item | {"id": n, "title": f"Kettle {item['id']}"} for n, item in enumerate(items)]
        crawl(past, shop, 1, [*items, {"id": "-", "gtin": "N/A", "price": "$1"}])
    visitor = Visitor(past.store, past.now)
    assert visitor.get("/compare").texts("option[selected]") == ["price", "gtin", "As GTINs (EAN, UPC)"]
    assert "Kettle 120" in visitor.get("/compare", on="id").texts("tbody tr")[0]
    assert len(visitor.get("/search", q=gtin(125).zfill(14)).keys) == 2
    for shop in "cd":
        crawl(past, shop, 1, [{"id": n, "cost": f"${n}", "stock": "yes"} for n in range(9)], schema(id="key"))
    assert "is a guess" not in visitor.get("/compare", field="price").text
    guessed = visitor.get("/compare", field="cost")
    assert guessed.texts("h1") == ["Compare cost by id"] and "is a guess" in guessed.text


def test_variants_have_their_own_lines_and_rows_and_currencies_their_own_charts(past):
    for shop, sign in (("a", "$"), ("b", "$"), ("c", "€")):
        sizes = [{"name": "S", "price": f"{sign}5"}, {"name": "XL", "price": f"{sign}7"}]
        crawl(past, shop, 1, [{"id": "coat", "sizes": sizes}], SIZED)
    visitor = Visitor(past.store, past.now)
    page = visitor.get("/compare", on="id", field="sizes.price", product="coat")
    assert page.texts(".offers th .badge") == ["S", "XL"]
    assert page.texts("figcaption") == ["sizes.price, EUR", "sizes.price, USD"]
    assert page.texts(".legend li") == ["c · S", "c · XL", "a · S", "a · XL", "b · S", "b · XL"]
    assert "No item has the id 'hat'" in visitor.get("/compare", 404, on="id", product="hat").text


def test_what_cannot_be_compared_is_explained(past):
    crawl(past, "a", 1, goods("a", range(501), "$5"))
    visitor = Visitor(past.store, past.now)
    assert "Nothing to compare yet" in visitor.get("/compare").text
    assert "doesn't name a product" in visitor.get("/compare", 400, on="stock", field="price").text
    assert "No dataset has both" in visitor.get("/compare", 400, on="isbn", field="price").text
