# HAMMER fused with the scene head on DGM4+, beside DGM4's pristine photos. Pass --checkpoint.
val_file:
  - path: datasets/DGM4plus
    dataset: dgm4plus
  - path: datasets/DGM4/metadata/test.json
    only: orig
sgs: true
