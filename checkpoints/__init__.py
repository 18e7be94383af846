"""Small committed weights, installed as `sgs.checkpoints`."""
