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
      - guides/tables.md
      - guides/text.md
      - guides/photos.md
      - guides/speech.md
      - guides/generation.md
      - guides/exporting.md
  - Running models:
      - pretrained.md
      - trees.md
      - sessions.md
      - batch.md
      - input-files.md
      - serving.md
      - deployment.md
      - cli.md
  - Speed:
      - precision.md
      - startup.md
      - compiler.md
      - engines.md
  - Tensors and graphs:
      - tensors.md
      - graphs.md
      - functions.md
      - numpy.md
      - training.md
      - wire.md
  - Performance:
      - performance/index.md
      - Models: performance/models.md
      - Start-up: performance/startup.md
      - Servers and batch jobs: performance/serving.md
      - Graphs and wire formats: performance/graphs.md
  - Reference:
      - api.md
      - limits.md
      - stored-formats.md
      - architecture.md
      - tensorflow.md
      - hydrosphere.md
      - scala.md
