"""One member from each of several sets."""

from polyhedge_sets.product.product import Product

__all__ = ["Product"]
