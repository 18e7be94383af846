"""Group the rows that are not independent: those that share an id or an image's content."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sgs.data.record import Record


def assign_record_groups(
    records: Sequence[Record], image_hashes: Sequence[str | None]
) -> NDArray[np.intp]:
    """Return each record's group index. An image with no hash is identified by its path."""
    images = [
        image_hash or (f"{record.dataset}:{record.image}" if record.image else None)
        for record, image_hash in zip(records, image_hashes, strict=True)
    ]
    return assign_groups([record.news_item for record in records], images)


def assign_groups(
    ids: Sequence[str | None], image_hashes: Sequence[str | None]
) -> NDArray[np.intp]:
    """Return each row's group index, from 0. An id or hash of None links no rows.

    Groups are ordered by their smallest id, so the indices do not depend on the rows' order.
    """
    parents: dict[str, str] = {}

    def find_root(node: str) -> str:
        while (parent := parents.get(node, node)) != node:
            parents[node] = parents.get(parent, parent)
            node = parent
        return node

    nodes = []
    for index, (row_id, image_hash) in enumerate(zip(ids, image_hashes, strict=True)):
        image = f"row {index}" if image_hash is None else f"image {image_hash}"
        if row_id is not None:
            root, other = sorted(map(find_root, (f"id {row_id}", image)))
            parents[other] = root
        nodes.append(image)
    roots = list(map(find_root, nodes))
    indices = {root: index for index, root in enumerate(sorted(set(roots)))}
    return np.array([indices[root] for root in roots], dtype=np.intp)
