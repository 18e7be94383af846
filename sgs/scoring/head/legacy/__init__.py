"""Heads of earlier formats, which keep their scores. Only `HEAD_FORMATS` refers to this package."""
