"""Records as training batches, augmented as in the original."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset
from torchvision.transforms import v2

from hammer.images import normalize_pixels, resize_image
from hammer.losses import IGNORED
from hammer.objective import TrainingBatch
from sgs.base.errors import InputError
from sgs.data.images import decode_record_image
from sgs.evaluation.inference.items import Item
from sgs.evaluation.inference.labels import build_labels, get_piece_labels, normalize_target_box
from sgs.fusion.outputs import BoolArray

ENHANCEMENT_FACTOR = 1.36
COLOUR_OPERATIONS = (
    v2.Identity(),
    v2.functional.autocontrast,
    v2.functional.equalize,
    partial(v2.functional.adjust_brightness, brightness_factor=ENHANCEMENT_FACTOR),
    partial(v2.functional.adjust_sharpness, sharpness_factor=ENHANCEMENT_FACTOR),
)
COLOUR_AUGMENTATION = v2.Compose(
    [v2.RandomApply([v2.RandomChoice(list(COLOUR_OPERATIONS))], p=0.5)] * 2
)


@dataclass
class TrainingDataset(Dataset[TrainingBatch | InputError]):
    """Maps a batch's row indices to a TrainingBatch.

    An InputError is returned and not raised, because DataLoader would add a worker's traceback.
    """

    items: Sequence[Item]
    image_res: int
    max_words: int
    augment: bool

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Sequence[int]) -> TrainingBatch | InputError:
        items = [self.items[row] for row in rows]
        try:
            images, boxes = zip(*map(self.load_image, items), strict=True)
        except InputError as error:
            return error
        pieces = [get_piece_labels(item, self.max_words) for item in items]
        labels = build_labels([item.record for item in items], [None] * len(items), pieces)
        lengths = torch.tensor([len(item.caption.ids) for item in items])
        return TrainingBatch(
            image=torch.stack(images),
            text=pad_sequence([self.load_text(item) for item in items], batch_first=True),
            mask=torch.arange(int(lengths.max())) < lengths[:, None],
            fake=torch.from_numpy(labels.fake),
            types=torch.from_numpy(labels.types),
            boxes=torch.tensor(boxes),
            pieces=pad_sequence(list(map(_convert_piece_labels, items, pieces)), True, IGNORED),
        )

    def load_image(self, item: Item) -> tuple[Tensor, tuple[float, ...]]:
        """Return the image's uint8 pixels (R, R, 3) and its target box."""
        image = decode_record_image(item.record).image
        box = normalize_target_box(item.record.box, image.size)
        if self.augment and torch.rand(()) < 0.5:
            image = ImageOps.mirror(image)
            box = (1 - box[0], *box[1:]) if item.record.box else box
        pixels = resize_image(image, self.image_res)
        if self.augment:
            pixels = np.array(COLOUR_AUGMENTATION(Image.fromarray(pixels)))
        return torch.from_numpy(pixels), box

    def load_text(self, item: Item) -> Tensor:
        return torch.from_numpy(item.caption.ids).long()

    def move_to_device(self, batch: TrainingBatch, device: torch.device) -> TrainingBatch:
        """Move `batch` to `device`, then normalize its images: uint8 is quicker to transfer."""
        batch = TrainingBatch(*(part.to(device, non_blocking=True) for part in batch))
        return batch._replace(image=self.prepare_images(batch.image))

    def prepare_images(self, images: Tensor) -> Tensor:
        return normalize_pixels(images)


def _convert_piece_labels(item: Item, is_edited: BoolArray) -> Tensor:
    labels = torch.from_numpy(is_edited).long()
    return labels.fill_(IGNORED) if item.record.word_positions is None else labels
