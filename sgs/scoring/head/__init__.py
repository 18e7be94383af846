"""The scene head: subject masks and cues from one image pass and one text pass."""

from sgs.scoring.head.base import SceneHead

__all__ = ["SceneHead"]
