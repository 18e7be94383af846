"""Approximate DGM4's two face manipulations from keypoints, without a generative model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage
from skimage.transform import SimilarityTransform

from sgs.data.swaps.compositing import Box

Points = NDArray[np.float64]


@dataclass(frozen=True)
class Face:
    points: Points  # (3, 2) in pixels: the nose, then the eyes from the picture's right to left.

    @classmethod
    def from_keypoints(cls, keypoints: Sequence[float]) -> Self | None:
        """Read COCO's (x, y, visibility) triples. Return None without an upright face."""
        triples = np.reshape(keypoints[:9], (-1, 3)).astype(np.float64)
        if len(triples) < 3 or (triples[:, 2] < 2).any():
            return None
        x_extent, y_extent = triples[1, :2] - triples[2, :2]
        return cls(triples[:, :2]) if x_extent > abs(y_extent) else None

    @property
    def eyes(self) -> Points:
        midpoint: Points = self.points[1:].mean(axis=0)
        return midpoint

    @property
    def width(self) -> float:
        # A turned head brings the eyes together, but keeps the nose's distance from them.
        eye_distance = np.linalg.norm(self.points[1] - self.points[2])
        return float(max(2.3 * eye_distance, 3.2 * np.linalg.norm(self.points[0] - self.eyes)))

    @property
    def axes(self) -> Points:
        """Unit vectors along the eyes and towards the chin."""
        x, y = (step := self.points[1] - self.points[2]) / np.linalg.norm(step)
        return np.array([[x, y], [-y, x]])

    @property
    def centre(self) -> Points:
        centre: Points = self.eyes + 0.18 * self.width * self.axes[1]
        return centre

    @property
    def pose(self) -> Points:
        """The nose's offset from the eyes' midpoint along `axes`, in face widths."""
        pose: Points = self.axes @ (self.points[0] - self.eyes) / self.width
        return pose

    def mirror_horizontally(self, image_width: int) -> Self:
        return type(self)(self.points[[0, 2, 1]] * (-1, 1) + (image_width, 0))

    def compute_box(self, size: tuple[int, int]) -> Box:
        half_size = self.width * np.array([0.5, 0.62])
        left, top = np.maximum(self.centre - half_size, 0).round()
        right, bottom = np.minimum(self.centre + half_size, size).round()
        return int(left), int(top), int(right), int(bottom)


def swap_face(image: Image.Image, face: Face, donor: Image.Image, donor_face: Face) -> Image.Image:
    """Blend in the donor's face, aligned by its keypoints and matched in colour."""
    # Shrink first: an affine warp does not filter, and its aliasing would leak the label.
    scale = min(face.width / donor_face.width, 1)
    donor = donor.resize((max(round(donor.width * scale), 1), max(round(donor.height * scale), 1)))
    to_donor = SimilarityTransform.from_estimate(face.points, donor_face.points * scale)
    aligned = donor.transform(
        image.size, Image.Transform.AFFINE, to_donor.params[:2].ravel(), Image.Resampling.BICUBIC
    )
    box = face.compute_box(image.size)
    mask = _create_ellipse_mask(box)
    inside = np.asarray(mask) > 127
    target_pixels, donor_pixels = (
        np.asarray(picture.crop(box), dtype=np.float32) for picture in (image, aligned)
    )
    gain = np.clip(
        target_pixels[inside].std(axis=0) / (donor_pixels[inside].std(axis=0) + 1), 0.6, 1.5
    )
    return _blend_patch(
        image,
        (donor_pixels - donor_pixels[inside].mean(axis=0)) * gain
        + target_pixels[inside].mean(axis=0),
        box,
    )


def change_expression(image: Image.Image, face: Face, rng: np.random.Generator) -> Image.Image:
    """Warp the mouth and brows into a smile or a frown, and smooth the skin as a GAN does."""
    box = face.compute_box(image.size)
    pixels = np.asarray(image.crop(box), dtype=np.float32)
    grid = np.indices(pixels.shape[:2])[::-1].transpose(1, 2, 0) + box[:2]
    x_extent, y_extent = face.axes * face.width
    mouth, amplitude = (
        face.points[0] + 0.18 * y_extent,
        rng.choice([-1, 1]) * rng.uniform(0.08, 0.14),
    )
    source = grid.astype(np.float64)
    for side in (-1, 1):
        corner, brow = (
            mouth + 0.19 * side * x_extent,
            face.eyes + 0.12 * side * x_extent - 0.1 * y_extent,
        )
        for point, direction in (
            (corner, y_extent - 0.4 * side * x_extent),
            (brow, 0.5 * y_extent),
        ):
            weight = np.exp(-((grid - point) ** 2).sum(axis=-1) / (0.15 * face.width) ** 2)
            source += amplitude * weight[..., None] * direction
    rows_and_columns = (source - box[:2]).transpose(2, 0, 1)[::-1]
    warped = np.dstack(
        [
            ndimage.map_coordinates(channel, rows_and_columns, order=1, mode="nearest")
            for channel in pixels.transpose(2, 0, 1)
        ]
    )
    radius = face.width * rng.uniform(0.015, 0.03)
    smooth = ndimage.gaussian_filter(warped, (radius, radius, 0))
    blurred = ndimage.gaussian_filter(smooth, (2 * radius, 2 * radius, 0))
    return _blend_patch(image, (smooth + 0.6 * (smooth - blurred)) * rng.normal(1, 0.025, 3), box)


def _create_ellipse_mask(box: Box) -> Image.Image:
    width, height = box[2] - box[0], box[3] - box[1]
    mask = Image.new("L", (width, height))
    ImageDraw.Draw(mask).ellipse((0.08 * width, 0.08 * height, 0.92 * width, 0.92 * height), 255)
    return mask.filter(ImageFilter.GaussianBlur(0.04 * width))


def _blend_patch(image: Image.Image, pixels: NDArray[np.floating], box: Box) -> Image.Image:
    edited = image.copy()
    edited.paste(
        Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8)),
        box,
        _create_ellipse_mask(box),
    )
    return edited
