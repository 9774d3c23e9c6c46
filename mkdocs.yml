site_name: plait
site_description: A just-in-time compiler for NumPy code, masks, sorts and scatters included
strict: true
hooks: [tools/manual_examples.py]
validation:
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
nav:
  - index.md
  - Learn:
      - tutorial.md
      - making-code-fast.md
      - explain.md
      - coming-from.md
  - Topics:
      - gpu.md
      - gradients.md
      - pytorch.md
      - engine.md
      - memory.md
      - dask.md
  - Reference:
      - api.md
      - contract.md
      - what-compiles.md
      - plait.ids: ids.md
      - plait.nn: nn.md
      - graph.md
  - Inside:
      - benchmarks.md
      - architecture.md
      - The front end: frontend.md
