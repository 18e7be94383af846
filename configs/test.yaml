# HAMMER fused with the scene head on DGM4's test split. Pass --checkpoint.
val_file: datasets/DGM4/metadata/test.json
precision: exact # or fast
sgs:
  segmenter: head
fusion:
  rule: gated # or sum, max, product, logistic
  targets: [binary, box, tokens]
  # Cues left out keep the calibration's weights: fg_text, bg_text, fg_bg, backdrop, generated.
  weights: {}
  cascade: flag # or skip, to do without HAMMER on the rows that the scene head flags
