# Choose fusion settings on validation rows, and report them on test rows. Pass --checkpoint.
val_file:
  - datasets/DGM4/metadata/test.json
  - {path: datasets/DGM4plus/metadata.json, dataset: dgm4plus, split: test}
sgs: true
ablation:
  # DGM4's validation split has no scene mismatch, so on its own it would switch SGS off.
  # With `tune_file: null`, the choice is cross-validated on val_file by id.
  tune_file:
    - datasets/DGM4/metadata/val.json
    - {path: datasets/DGM4plus/metadata.json, dataset: dgm4plus, split: tune}
  objective: [AUC_cls, ACC_cls, IOU_score, F1_tok] # their mean
  max_added_false_alarms: 0.05 # of the pristine rows, on top of HAMMER's own
  grid: # any key of `fusion`
    weights: [0, 1, 2] # for every cue; or by cue, as in {fg_bg: [0, 1, 2]}
    false_alarm_rate: [0.02, 0.05]
    cascade: [flag, skip]
    box_margin: [0, 1]
    token_weight: [0, 1]
