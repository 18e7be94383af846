"""Pretrained transformers models behind plain calls: pictures and text in, numbers or text out."""
