# The scene head alone. It needs no checkpoint; point val_file at your data.
val_file: datasets/DGM4/metadata/test.json
hammer: false
sgs: true
