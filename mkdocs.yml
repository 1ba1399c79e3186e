site_name: tabletop-rl
site_dir: build/site
# The pages then open from the disk, with no server.
use_directory_urls: false
exclude_docs: |
  /*.py
  __pycache__/
  *.dot
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks:
  - docs/site_hooks.py
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            members_order: source
            filters: ["!^_", "^__call__$"]
nav:
  - Overview: index.md
  - Training and evaluating: runs.md
  - The arm:
      - How it works: stack_cube.md
      - A task of your own: own_task.md
      - A real SO-101: real_arm.md
  - Touch:
      - How it works: tactile_explorer.md
      - A CNC probe: cnc_probe.md
  - Cluttered scenes:
      - How it works: cluttergen.md
      - Datasets: datasets.md
  - PPO:
      - On any env: agent.md
      - The core: core.md
  - Measurements:
      - Reproducing the papers: papers.md
      - Results: results.md
      - Speed: speed.md
  - Reference:
      - Your files: files.md
      - Settings: settings.md
      - Python API: api.md
      - Examples: examples/README.md
      - GPUs and clusters: scaling.md
      - Troubleshooting: troubleshooting.md
      - Changelog: CHANGELOG.md
  - Development:
      - Architecture: architecture.md
      - Contributing: contributing.md
