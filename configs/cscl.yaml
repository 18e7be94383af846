# CSCL alone on DGM4's test split. Pass --checkpoint, and sgs=true to fuse it with the scene head.
val_file: datasets/DGM4/metadata/test.json
detector:
  type: cscl
  # detector.batched=true reproduces the original's outputs, which depend on the batch.
