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
extra_css: [site.css]
markdown_extensions:
  - pymdownx.highlight: {default_lang: sh, pygments_lang_class: true}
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
  - Installing: install.md
  - Tutorials:
      - Reproduce a paper: tutorials/reproduce_a_paper.md
      - Teach the arm a task: tutorials/arm.md
      - Train a detector: tutorials/detector.md
      - Identify a part with a CNC probe: tutorials/cnc_probe.md
      - Train PPO on your own env: tutorials/own_env.md
      - Add a task, an arrangement or a discriminator: tutorials/extend.md
  - The arm:
      - How it works: stack_cube.md
      - Other tasks and objects: own_task.md
      - A real SO-101: real_arm.md
  - Touch:
      - How it works: tactile_explorer.md
      - A real probe: real_probe.md
  - Cluttered scenes:
      - How it works: cluttergen.md
      - Generating scenes: scenes.md
      - Arrangements: arrangements.md
      - Labelled image datasets: datasets.md
  - PPO:
      - On any env: agent.md
      - The PPO core: core.md
  - Measurements:
      - Results: results.md
      - Reproducing the papers: papers.md
  - Reference:
      - Training and evaluating: runs.md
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
