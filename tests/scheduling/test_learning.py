"""What a settled run teaches about its pages."""

from contextlib import closing

from scrapy_history.scheduling import learner
from scrapy_history.store import known_pages
from scrapy_history.store.store import Store

POLLING = """
from bot.spiders import shop


class Polling(shop.ShopSpider):
    name = "polling"

    async def start(self):
        async for request in super().start():
            for _ in range(3):
                yield request.replace(dont_filter=True)
"""


def test_what_is_learned_does_not_depend_on_where_chunks_end(project, shop, store_address, monkeypatch):
    project.spider(POLLING, "polling")
    project.crawl("polling", 1, settings={"DUPEFILTER_CLASS": "scrapy.dupefilters.BaseDupeFilter"})
    with closing(Store(store_address)) as store:

        def relearn():
            with store.db.write() as tx:
                tx.exec_driver_sql("UPDATE runs SET learned_to = NULL")
                tx.exec_driver_sql("UPDATE pages SET learned = NULL")
            learner.learn(store, "polling", lambda: 2**61)
            with store.db.read() as tx:
                return tx.exec_driver_sql(
                    "SELECT id, learned FROM pages WHERE learned IS NOT NULL ORDER BY id"
                ).all()

        in_one_chunk = relearn()
        assert len(in_one_chunk) > len(shop)
        for module in (known_pages, learner):
            monkeypatch.setattr(module, "CHUNK", 2)
        assert relearn() == in_one_chunk
