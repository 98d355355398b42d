site_name: Tensorwright
site_description: Typed tensors from the wire to the engine
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/lazy_exports.py]
            filters: ["!^_"]
            inherited_members: false
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - Guides:
      - guides/text.md
      - guides/generation.md
      - guides/tables.md
      - guides/photos.md
      - guides/speech.md
      - guides/wrapping.md
      - Export NumPy code: numpy.md
      - Fine-tune a model: training.md
  - Manual:
      - tensors.md
      - sessions.md
      - pretrained.md
      - raw-inputs.md
      - graphs.md
      - functions.md
      - engines.md
      - speed.md
      - startup.md
      - compiler.md
      - convolutions.md
      - precision.md
      - wire.md
      - serving.md
      - deployment.md
      - trees.md
      - batch.md
      - batch-files.md
      - cli.md
  - Performance:
      - performance/index.md
      - performance/compiler.md
      - performance/quantized.md
      - performance/raw-inputs.md
      - performance/generation.md
      - performance/sessions.md
      - performance/graphs.md
      - performance/guards.md
      - performance/fused.md
      - performance/wire.md
      - performance/serving.md
      - performance/batch.md
  - Reference:
      - api.md
      - limits.md
      - architecture.md
      - tensorflow.md
      - scala.md
