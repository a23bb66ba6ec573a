from .catalogue import CATEGORIES, Catalogue, Offer, Product, time_of
from .outfitters import OUTFITTERS
from .server import Shop

__all__ = ["CATEGORIES", "OUTFITTERS", "Catalogue", "Offer", "Product", "Shop", "time_of"]
