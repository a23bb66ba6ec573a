BOT_NAME = "pricewatch"
SPIDER_MODULES = ["pricewatch.spiders"]

ADDONS = {"scrapy_history.Addon": 0}

ROBOTSTXT_OBEY = True
LOG_LEVEL = "INFO"
REMOTE_CONTROL_ENABLED = False
TELNETCONSOLE_ENABLED = False
