"""The merge policy for tables stored as layers of changes, which keeps a commit's size close to its change's."""

from collections.abc import Sequence


def layers_kept(sizes: Sequence[int], change: int) -> int:
    """Return how many old layers to keep. The rest merge into the new one, so sizes at least halve with each."""
    kept = len(sizes)
    while kept and sizes[kept - 1] <= 2 * change:
        kept -= 1
        change += sizes[kept]
    return kept
