"""What a report needs in order to draw a set whose coordinates are edges."""

import attrs

from polyhedge.arrays import Floats, Ints


@attrs.frozen(eq=False)
class Drawing:
    """Nodes, and for each coordinate the indices of its two ends."""

    nodes: tuple[str, ...]
    tails: Ints
    heads: Ints
    directed: bool = False
    positions: Floats | None = None
    """(nodes, 2) as (x, y); None leaves the layout to the report."""
    marked: tuple[int, ...] = ()
    """Nodes to point out, such as a route's two ends."""
