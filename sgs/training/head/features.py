"""Plan and encode every view that the cues are fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import torch
from torch import Tensor

from sgs.scoring.head.images import stack_images
from sgs.scoring.head.regions import RegionEncoder, Regions
from sgs.training.head.batches import iterate_batches, render_batches
from sgs.training.head.dataset import FittingData
from sgs.training.head.views import SourceImage, View, ViewKind, assign_folds, plan_composites

PASTED_AREAS = (0.08, 0.5)
MAX_NEWS_COMPOSITE_COUNT = 600


class Origin(IntEnum):
    """The input that supplies a view's background."""

    OUTLINED = 0
    NEWS = 1
    ORDINARY = 2
    SURREAL = 3
    GENERATED = 4


@dataclass(frozen=True)
class EncodedViews:
    """One row for each of `views`. `origins` (N,) has values of `Origin`."""

    views: list[View]
    origins: Tensor
    regions: Regions

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        regions = Regions(*map(torch.cat, zip(*(part.regions for part in parts), strict=True)))
        views = [view for part in parts for view in part.views]
        return cls(views, torch.cat([part.origins for part in parts]), regions)

    def select_rows(self, is_selected: Tensor) -> Self:
        rows = is_selected.nonzero()[:, 0]
        views = [self.views[row] for row in rows.tolist()]
        return type(self)(views, self.origins[rows], self.regions.select_rows(rows))

    def has_origin(self, *origins: Origin) -> Tensor:
        return torch.isin(self.origins, torch.tensor(origins))

    def has_kind(self, *kinds: ViewKind) -> Tensor:
        return torch.tensor([view.kind in kinds for view in self.views], dtype=torch.bool)

    @property
    def folds(self) -> Tensor:
        return torch.tensor([view.source.fold for view in self.views])


def encode_views(
    encoder: RegionEncoder, views: Sequence[View], origins: Sequence[Origin], seed: int, title: str
) -> EncodedViews:
    backbone, batches = encoder.backbone, []
    for images, _ in render_batches(views, seed, title, backbone.runtime.batch_size):
        encoded = encoder(stack_images(images, backbone.dimensions.image_size))
        batches.append([part.cpu() for part in encoded.regions])
    regions = Regions(*map(torch.cat, zip(*batches, strict=True)))
    return EncodedViews(list(views), torch.tensor(origins), regions)


def encode_inputs(
    encoder: RegionEncoder, data: FittingData, outlined_views: Sequence[View], seed: int
) -> EncodedViews:
    """Encode one view of each input image, two of each backdrop, and `outlined_views`."""
    backdrops = assign_folds([photo for photo, _ in data.backdrops])
    labels = [Origin.SURREAL if is_surreal else Origin.ORDINARY for _, is_surreal in data.backdrops]
    views = [View(kind, x) for kind in (ViewKind.WHOLE, ViewKind.MIRRORED) for x in backdrops]
    origins = 2 * labels
    for origin, indexes in ((Origin.GENERATED, data.generated), (Origin.NEWS, data.news)):
        for index in indexes:
            views += [View(ViewKind.WHOLE, source) for source in assign_folds(index)]
            origins += [origin] * len(index)
    origins += [Origin.OUTLINED] * len(outlined_views)
    return encode_views(encoder, [*views, *outlined_views], origins, seed, "Encoding images")


def add_news_composites(encoder: RegionEncoder, inputs: EncodedViews, seed: int) -> EncodedViews:
    """Return `inputs`, followed by composites of the people in news photos with empty scenes."""
    whole = inputs.select_rows(inputs.has_kind(ViewKind.WHOLE))
    areas, (low, high) = whole.regions.area, PASTED_AREAS
    empty = whole.select_rows(areas == 0)
    scene_origins = {
        v.source: Origin(x) for v, x in zip(empty.views, empty.origins.tolist(), strict=True)
    }
    photos = whole.select_rows(whole.has_origin(Origin.NEWS) & (areas > low) & (areas < high)).views
    stride = 1 + len(photos) // MAX_NEWS_COMPOSITE_COUNT
    subjects = _attach_predicted_masks(encoder, [view.source for view in photos[::stride]])
    views = []
    # Real people also go into generated scenes, so that a real person does not vouch for a scene.
    for origins in ((Origin.OUTLINED, Origin.NEWS), (Origin.ORDINARY, Origin.SURREAL)):
        scenes = [scene for scene, origin in scene_origins.items() if origin in origins]
        views += plan_composites(ViewKind.EMPTY_SCENE, subjects, scenes, seed)
    if not views:
        return inputs
    view_origins = [scene_origins[view.scene] for view in views if view.scene]
    composites = encode_views(encoder, views, view_origins, seed, "Encoding composites")
    return EncodedViews.concatenate([inputs, composites])


def _attach_predicted_masks(
    encoder: RegionEncoder, sources: Sequence[SourceImage]
) -> list[SourceImage]:
    """Return the sources in whose uncropped image the encoder finds a subject, with its mask."""
    backbone, segmented = encoder.backbone, []
    for batch in iterate_batches(sources, "Segmenting news photos", backbone.runtime.batch_size):
        pixels = stack_images([s.load_image()[0] for s in batch], backbone.dimensions.image_size)
        masks = encoder(pixels).masks.cpu().numpy()
        segmented += [
            replace(source, predicted_mask=mask)
            for source, mask in zip(batch, masks, strict=True)
            if mask.any()
        ]
    return segmented
