# hammer-small, a demonstration model, fused with the scene head on a few built-in photos.
val_file: demo
checkpoint: hammer-small
sgs: true
