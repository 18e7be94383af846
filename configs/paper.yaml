# The paper's Tables 1 to 5 beside our scene head, on DGM4+ and DGM4's pristine photos.
# Pass --checkpoint, or `hammer=false` to do without Table 5. docs/paper.md explains each part.
val_file:
  - path: datasets/DGM4plus/metadata.json
    dataset: dgm4plus
  - path: datasets/DGM4/metadata/test.json
    only: orig
paper_tables: true
sgs:
  segmenter: head # The released crop script's is `yolo`.
  # `needs_subject: false` is the released rule: a photo with no person gives its centre square.
  scorers:
    checker:
      type: crop_caption
      model: Salesforce/blip-image-captioning-base
      sts_model: sentence-transformers/all-MiniLM-L6-v2
      max_new_tokens: 16
      needs_subject: false
    # The paper gives neither its prompts nor its question: these are ours. Any of them may
    # contain {caption}.
    openclip:
      type: contrastive_gap
      model: laion/CLIP-ViT-B-32-laion2B-s34B-b79K
      prompts: &roles
        - a photo of a person
        - a photo of a politician
        - a photo of a teacher
        - a photo of a doctor
        - a photo of a reporter
        - a photo of a worker
      needs_subject: false
    siglip:
      type: contrastive_gap
      model: google/siglip-base-patch16-224
      prompts: *roles
      needs_subject: false
    dinov2:
      type: feature_distance
      model: facebook/dinov2-base
      needs_subject: false
    vlm:
      type: yes_no
      model: Qwen/Qwen2-VL-2B-Instruct
      question: >-
        Is it plausible that the main person was really photographed in this place?
        Answer Yes or No.
      needs_subject: false
