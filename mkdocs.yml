# Read by Zensical.
site_name: switchflow
use_directory_urls: false
theme:
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  invalid_links: true
  invalid_link_anchors: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
extra_javascript:
  - https://cdnjs.cloudflare.com/ajax/libs/mathjax/3.2.2/es5/tex-chtml.min.js
nav:
  - index.md
  - Ways in:
      - fitting.md
      - joint.md
      - likelihoods.md
      - simulators.md
      - constructing.md
      - without-data.md
  - Using a model:
      - predicting.md
      - checking.md
      - pictures.md
  - Real tables:
      - messy-table.md
      - columns.md
      - bounds.md
      - labels.md
      - gaps.md
      - dates.md
      - dependent-rows.md
      - table-files.md
      - large-tables.md
  - With other tools:
      - sbi.md
      - pytorch.md
      - scikit-learn.md
      - export.md
  - Mathematics:
      - mathematics/fitting.md
      - mathematics/columns.md
      - mathematics/geometric.md
      - mathematics/smooth.md
      - corrections.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/fitting.md
      - benchmarks/tables.md
      - benchmarks/calls.md
      - benchmarks/messy.md
      - benchmarks/scale.md
      - benchmarks/joint.md
      - benchmarks/likelihood.md
      - benchmarks/simulator.md
      - benchmarks/geometric.md
      - benchmarks/smooth.md
  - Reference:
      - limits.md
      - command-line.md
      - api.md
      - model-file.md
      - architecture.md
