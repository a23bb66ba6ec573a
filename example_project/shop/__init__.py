from .catalogue import CATEGORIES, Catalogue, Offer, Product, time_of
from .server import Shop

__all__ = ["CATEGORIES", "Catalogue", "Offer", "Product", "Shop", "time_of"]
