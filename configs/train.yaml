# HAMMER's published recipe on DGM4. Pass --checkpoint ALBEF_4M.pth --token_momentum to follow it.
train_file: datasets/DGM4/metadata/train.json
val_file: datasets/DGM4/metadata/val.json

image_res: 256
max_words: 50
batch_size_train: 32 # For each process and pass. Lower it if memory runs out.
batch_size_val: 64

embed_dim: 256
temp: 0.07
queue_size: 65536
momentum: 0.995
alpha: 0.4
label_smoothing: 0.0

loss_MAC_wgt: 0.1
loss_BIC_wgt: 1
loss_bbox_wgt: 0.1
loss_giou_wgt: 0.1
loss_TMG_wgt: 1
loss_MLC_wgt: 1

optimizer: {opt: adamW, lr: 2e-5, lr_img: 1e-4, weight_decay: 0.02}
schedular: {sched: cosine, epochs: 50, min_lr: 1e-6, warmup_lr: 1e-6, warmup_epochs: 10}

training:
  global_batch_size: 256 # The published 8 × 32. Fewer processes accumulate gradients to reach it.
  mixed_precision: auto # or off, bfloat16, float16
