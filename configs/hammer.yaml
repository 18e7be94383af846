# HAMMER alone on DGM4's test split, as published. Pass --checkpoint.
val_file: datasets/DGM4/metadata/test.json
