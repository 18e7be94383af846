"""The scene head: a subject mask and four cues from one image pass and one text pass."""

from sgs.scoring.head.model import SceneHead

__all__ = ["SceneHead"]
