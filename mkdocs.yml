site_name: anchorprobe
use_directory_urls: false  # So that site/index.html works from disk.
theme:
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/backbone.md
      - guides/medical.md
      - guides/export.md
      - Pretrain an anchored model: guides/anchored.md
      - guides/cluster.md
  - Method:
      - method/probes.md
      - method/verdicts.md
      - method/leaks.md
      - method/anchoring.md
  - Evidence:
      - study.md
      - paper.md
      - status.md
      - benchmarks.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/python.md
      - reference/data.md
      - reference/tasks.md
      - reference/models.md
      - reference/results.md
      - reference/speed.md
      - reference/devices.md
  - Contributing:
      - contributing/architecture.md
      - contributing/internals.md
      - contributing/formats.md
      - contributing/extending.md
      - contributing/testing.md

validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            preload_modules: [anchorprobe_core]
            show_bases: false
            show_root_heading: true
            show_source: false
