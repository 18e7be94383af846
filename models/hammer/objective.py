"""HAMMER with the parts that only training needs: projections, momentum encoders and queues."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hammer.losses import compute_box_losses, compute_contrastive_loss, compute_token_loss
from hammer.model import Hammer

MOMENTUM_MODULES = ("image_encoder", "text_encoder", "fusion_encoder", "token_head")
TEMP_RANGE = (0.001, 0.5)


class TrainingBatch(NamedTuple):
    image: Tensor  # What the image encoder takes: normalized pixels (B, 3, R, R).
    text: Tensor  # What the text encoder takes: ids (B, L).
    mask: Tensor  # (B, L), false on padding
    fake: Tensor  # (B,)
    types: Tensor  # (B, 4)
    boxes: Tensor  # (B, 4): normalized (cx, cy, w, h); zeros for none; NaN if not annotated
    pieces: Tensor  # (B, L - 1): 0, 1 or IGNORED


@dataclass(frozen=True)
class ObjectiveConfig:
    embed_dim: int = 256
    temp: float = 0.07
    queue_size: int = 65536
    momentum: float = 0.995
    label_smoothing: float = 0.0
    token_momentum: bool = False


class Objective(nn.Module):
    """Computes HAMMER's training losses.

    One optimizer step is `begin_step`, a pass for each batch, then `enqueue` of all their keys.

    Every pass of a step uses the same momentum encoders and queues, so accumulating N batches
    computes what the original does on N processes.
    """

    queues: Tensor  # (2, E, Q): image, then text
    queue_position: Tensor

    def __init__(self, model: Hammer, config: ObjectiveConfig) -> None:
        super().__init__()
        self.model, self.config = model, config
        self.temp = nn.Parameter(torch.tensor(config.temp))
        self.vision_proj = nn.Linear(model.config.width, config.embed_dim)
        self.text_proj = nn.Linear(model.config.width, config.embed_dim)
        self.register_load_state_dict_pre_hook(_rename_legacy_keys)  # type: ignore[no-untyped-call]
        self.momentum_encoders = copy.deepcopy(self._get_online_modules()).requires_grad_(False)
        queues = F.normalize(torch.randn(2, config.embed_dim, config.queue_size), dim=1)
        self.register_buffer("queues", queues)
        self.register_buffer("queue_position", torch.zeros(1, dtype=torch.int64))

    def reset_momentum_encoders(self) -> None:
        self.momentum_encoders.load_state_dict(self._get_online_modules().state_dict())

    @torch.no_grad()
    def begin_step(self) -> None:
        self.temp.clamp_(*TEMP_RANGE)
        averaged = list(self.momentum_encoders.parameters())
        online = list(self._get_online_modules().parameters())
        torch.optim.swa_utils.get_ema_multi_avg_fn(self.config.momentum)(averaged, online, None)

    def forward(self, batch: TrainingBatch, alpha: float) -> tuple[dict[str, Tensor], Tensor]:
        """Return the losses under the original's names, and the keys (2, B, E) to enqueue."""
        image = self.model.image_encoder(batch.image)
        text = self.model.text_encoder(batch.text, batch.mask)
        output = self.model.predict_from_features(image, text, batch.mask)
        online = _normalize_pair(self.vision_proj(image[:, 0]), self.text_proj(text[:, 0]))
        keys, teacher = self.run_momentum_encoders(batch)
        with torch.autocast(image.device.type, enabled=False):
            tokens, smoothing = output.token_logits.float(), self.config.label_smoothing
            losses = {
                "MAC": compute_contrastive_loss(
                    online, keys, self.queues, batch.fake, self.temp, alpha
                ),
                "BIC": F.cross_entropy(output.binary_logits.float(), batch.fake.long()),
                **self.compute_box_losses(image.float(), output.boxes, batch.boxes),
                "TMG": compute_token_loss(tokens, batch.pieces, teacher, alpha, smoothing),
                "MLC": F.binary_cross_entropy_with_logits(
                    output.type_logits.float(), batch.types.float()
                ),
            }
        return losses, keys

    def compute_box_losses(
        self, image: Tensor, boxes: Tensor, targets: Tensor
    ) -> dict[str, Tensor]:
        distance, overlap = compute_box_losses(
            boxes, targets.nan_to_num(), targets[:, 0].isfinite()
        )
        return {"bbox": distance, "giou": overlap}

    def enqueue(self, keys: Tensor) -> None:
        """Overwrite the oldest columns with `keys` (2, N, E), for any N up to the queues' size."""
        count, size = keys.shape[1], self.config.queue_size
        columns = (self.queue_position + torch.arange(count, device=keys.device)) % size
        # A step that overflows in float16 is skipped, and its non-finite keys are not enqueued.
        self.queues[:, :, columns] = keys.mT.nan_to_num(0)
        self.queue_position.add_(count).remainder_(size)

    def _get_online_modules(self) -> nn.ModuleDict:
        parts = {name: self.model.get_submodule(name) for name in MOMENTUM_MODULES}
        return nn.ModuleDict(
            {**parts, "vision_proj": self.vision_proj, "text_proj": self.text_proj}
        )

    @torch.no_grad()
    def run_momentum_encoders(self, batch: TrainingBatch) -> tuple[Tensor, Tensor | None]:
        """Return the momentum keys (2, B, E) and, with `token_momentum`, the token logits."""
        encoders = self.momentum_encoders
        image = encoders["image_encoder"](batch.image)
        text = encoders["text_encoder"](batch.text, batch.mask)
        keys = _normalize_pair(
            encoders["vision_proj"](image[:, 0]), encoders["text_proj"](text[:, 0])
        )
        if not self.config.token_momentum:
            return keys, None
        fused = encoders["fusion_encoder"](text, batch.mask, image)
        return keys, encoders["token_head"](self.model.token_dropout(fused[:, 1:])).float()


def _rename_legacy_keys(_: nn.Module, state: dict[str, Tensor], *__: object) -> None:
    """Rename the prefix `twins`, which earlier training states gave the momentum encoders."""
    for key in [key for key in state if key.startswith("twins.")]:
        state[key.replace("twins", "momentum_encoders", 1)] = state.pop(key)


def _normalize_pair(image: Tensor, text: Tensor) -> Tensor:
    return F.normalize(torch.stack([image, text]).float(), dim=-1)
