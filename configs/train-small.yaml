# The recipe of checkpoints/hammer-small. `tools/edit_photos.py` makes its data.
train_file: datasets/local-edits/train.json
val_file: datasets/local-edits/val.json

batch_size_train: 32
embed_dim: 64
temp: 0.1
queue_size: 256
momentum: 0.98
alpha: 0.4

loss_MAC_wgt: 0.3
loss_bbox_wgt: 1
loss_giou_wgt: 0.5

optimizer: {opt: adamW, lr: 7e-4, weight_decay: 0.1}
schedular: {sched: cosine_in_step, epochs: 1, warmup_epochs: 0.1, min_lr: 1e-5}

training:
  small:
    image_model: facebook/dinov2-small
    text_model: sentence-transformers/all-MiniLM-L6-v2
    width: 128
    fusion_layers: 2
