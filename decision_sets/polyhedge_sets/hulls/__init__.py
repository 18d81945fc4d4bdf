"""Convex hulls with fast projections, for the sets that have them."""
