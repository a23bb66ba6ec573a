import shutil
from pathlib import Path

EXAMPLE_PROJECT = Path(__file__).resolve().parents[2] / "example_project"


def install_example(project, shop):
    """Give a Project the example's `products` and `sitemap` spiders, aimed at a running example shop."""
    shutil.copytree(EXAMPLE_PROJECT / "pricewatch", project.path / "pricewatch")
    project.settings |= {"SPIDER_MODULES": ["pricewatch.spiders"], "SHOP_URL": shop.url}
