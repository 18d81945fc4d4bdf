"""Showing results: as text, as figures and as a page. Users' text stays text in all of them."""
