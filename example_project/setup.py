"""Builds the egg that scrapyd runs: python setup.py bdist_egg"""

from setuptools import find_packages, setup

setup(
    name="pricewatch",
    version="1.0",
    packages=find_packages(include=["pricewatch*"]),
    entry_points={"scrapy": ["settings = pricewatch.settings"]},
)
