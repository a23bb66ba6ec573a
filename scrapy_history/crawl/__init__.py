"""The Scrapy components: thin drivers of the rules and the store."""
