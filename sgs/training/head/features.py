"""The steps of a fit that run the backbone. Each is cached, so an interrupted fit resumes."""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import torch
from PIL.Image import Image
from safetensors.torch import save
from torch import Tensor

from sgs.base.files import hash_file
from sgs.data.coco import AnnotatedImage
from sgs.data.masks import resize_mask
from sgs.data.swaps.compositing import paste_subject
from sgs.scoring.backbones.base import Backbone
from sgs.scoring.head.mask_head import MaskHead
from sgs.scoring.head.pixel_features import PixelFeatures
from sgs.scoring.head.regions import RegionEncoder, Regions
from sgs.scoring.head.words import split_words
from sgs.training.head.cache import TensorCache, fingerprint_images
from sgs.training.head.common import encode_images, iterate_batches, load_image
from sgs.training.head.masks import fit_mask_head, is_held_out
from sgs.training.head.views import FOLD_COUNT, Views, encode_fold

IMAGES_PER_FILE = 512


class FeatureStore:
    def __init__(self, backbone: Backbone, cache: TensorCache, seed: int) -> None:
        self.backbone, self.cache, self.seed = backbone, cache, seed

    def fit_mask_head(self, resnet: Path, photos: Sequence[AnnotatedImage]) -> MaskHead:
        outlined = [p for p in photos if p.outlines is not None and not is_held_out(p)]
        cache = self.cache.extend_key(self.seed, hash_file(resnet), fingerprint_images(outlined))
        pixels = PixelFeatures.load_pretrained(resnet)
        fit = partial(fit_mask_head, self.backbone, pixels, outlined, self.seed)
        mask_head = MaskHead(self.backbone.dimensions.widths.patch)
        # Rounded as in the saved file, so that later steps get the masks that users will.
        state = cache.get_or_compute("mask", fit)
        mask_head.load_state_dict({name: value.half() for name, value in state.items()})
        return mask_head

    def encode_views(self, mask_head: MaskHead, photos: Sequence[AnnotatedImage]) -> Views:
        encoder, cache = self._build_encoder(mask_head)
        cache = cache.extend_key(self.seed, fingerprint_images(photos))

        def encode_tensors(fold: int) -> dict[str, Tensor]:
            return vars(encode_fold(encoder, photos, fold, self.seed))

        folds = [
            cache.get_or_compute(f"fold{f}", partial(encode_tensors, f)) for f in range(FOLD_COUNT)
        ]
        return Views.concatenate([Views(**fold) for fold in folds])

    def encode_images(self, mask_head: MaskHead, images: Sequence[AnnotatedImage]) -> Regions:
        encoder, cache = self._build_encoder(mask_head)

        def encode_part(part: Sequence[AnnotatedImage]) -> dict[str, Tensor]:
            paths = [image.path for image in part]
            return encode_images(encoder, load_image, paths, "Encoding images")[0]._asdict()

        files = [
            cache.extend_key(fingerprint_images(part)).get_or_compute(
                "images", partial(encode_part, part)
            )
            for part in batched(images, IMAGES_PER_FILE)
        ]
        return Regions(*(torch.cat([file[name] for file in files]) for name in Regions._fields))

    def encode_composites(
        self,
        mask_head: MaskHead,
        subjects: Sequence[AnnotatedImage],
        scenes: Sequence[AnnotatedImage],
    ) -> Regions:
        """Encode each scene with the predicted subject of the image at its index."""
        encoder, cache = self._build_encoder(mask_head)

        def encode_pairs() -> dict[str, Tensor]:
            paths = [image.path for image in subjects]
            masks = encode_images(encoder, load_image, paths, "Finding subjects")[1].numpy()

            def render_pair(index: int) -> Image:
                image, scene = load_image(paths[index]), load_image(scenes[index].path)
                return paste_subject(image, resize_mask(masks[index], image.size), scene)[0]

            indices = range(len(scenes))
            return encode_images(encoder, render_pair, indices, "Encoding composites")[0]._asdict()

        cache = cache.extend_key(fingerprint_images([*subjects, *scenes]))
        return Regions(**cache.get_or_compute("composites", encode_pairs))

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Return the unit embeddings (N, E) of `texts`, truncated as captions are."""
        rows = {text: row for row, text in enumerate(sorted(set(texts)))}

        def embed_distinct() -> dict[str, Tensor]:
            truncated = [" ".join(split_words(text)) for text in rows]
            size = 4 * self.backbone.runtime.batch_size
            batches = iterate_batches(truncated, "Encoding text", size)
            return {"embeddings": torch.cat([*map(self.backbone.embed_texts, batches)])}

        tensors = self.cache.extend_key(list(rows)).get_or_compute("texts", embed_distinct)
        return tensors["embeddings"][[rows[text] for text in texts]]

    def _build_encoder(self, mask_head: MaskHead) -> tuple[RegionEncoder, TensorCache]:
        cache = self.cache.extend_key(save(mask_head.state_dict()))
        return RegionEncoder(self.backbone, mask_head), cache
