"""The one place where the user's units meet the scale a strategy assumes."""

import attrs

from polyhedge.errors import UnsupportedError
from polyhedge.protocols.strategy import Scale, Setting


def on_scale(raw: Setting, scale: Scale) -> Setting:
    """The setting that a strategy on `scale` is given, from the one in the user's units.

    Dividing is always safe. Shifting changes which member is best unless all have the same size,
    so on other sets zero stays where it is, and negative losses stay negative.
    """
    if scale is Scale.RAW:
        return raw
    if raw.loss_range is None:
        raise UnsupportedError("needs bounded losses, and the problem has no loss_range")
    low, high = raw.loss_range
    members = raw.decision_set
    shift = low if low != 0 and members.min_size == members.max_size else 0.0
    divisor = (max(high - shift, 0.0) - min(low - shift, 0.0)) or 1.0
    if scale is Scale.UNIT:
        divisor *= max(1, members.max_size)
    scaled = ((low - shift) / divisor, (high - shift) / divisor)
    return attrs.evolve(raw, loss_range=scaled, signed=low < shift, divisor=divisor, shift=shift)
