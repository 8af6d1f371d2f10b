site_name: softdraw
site_dir: build/site
# The site then works from a folder, with no server.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
validation:
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      # GitHub's anchors, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core, conformance]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              # A method's `**conditions` stands for several keyword arguments.
              warn_unknown_params: false
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
nav:
  - Start:
      - Overview: index.md
      - concepts.md
      - tutorial.md
  - Guides:
      - sampling.md
      - serving.md
      - rules.md
      - saving.md
      - learning.md
      - pytorch.md
      - structures.md
      - structure-gradients.md
      - sharding.md
      - troubleshooting.md
  - Extending:
      - backends.md
      - plugins.md
      - conformance.md
      - benchmarking.md
  - Reference:
      - cli.md
      - files.md
      - Python API:
          - reference.md
          - reference/softdraw.md
          - reference/conditions.md
          - reference/torch.md
          - reference/distributed.md
          - reference/plugin.md
          - reference/conformance.md
  - Background:
      - guarantee.md
      - performance.md
      - gumbel-mips.md
  - Project:
      - architecture.md
      - saved-format.md
