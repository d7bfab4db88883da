site_name: controlbo
site_description: Tells the people who run expensive machines which shot to try next
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  /generate/
  /theme/*.py
  __pycache__/

# The site asks nothing of the network. Its pages open as files, but its search needs a server.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight]
plugins: [search]
hooks: [docs/theme/equations.py]
extra_css: [theme/manual.css]
extra:
  generator: false

markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
      inline_syntax: [dollar]
      block_syntax: [dollar]
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }  # as GitHub does

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/notebook.md
      - tutorials/bench.md
      - tutorials/run-day.md
      - tutorials/batch-process.md
      - tutorials/accelerator.md
  - Recipes:
      - recipes/problems.md
      - recipes/campaigns.md
      - recipes/own-model.md
      - recipes/moving-in.md
      - recipes/comparing.md
      - recipes/bilevel.md
      - recipes/minimize.md
  - Explanations:
      - explanations/gp.md
      - explanations/multiscale.md
      - explanations/physics.md
      - explanations/inside-a-shot.md
      - explanations/safety.md
      - explanations/holding.md
      - explanations/bilbo.md
      - explanations/qmamba.md
      - explanations/architecture.md
  - Reference:
      - The campaign file: reference/campaign-file.md
      - Commands: reference/commands.md
      - Python: reference/python.md
      - Methods and features: reference/methods.md
      - reference/data.md
      - reference/history.md
      - reference/machines.md
      - reference/epics.md
      - reference/bluesky.md
      - reference/control-room.md
      - reference/tokamak.md
      - reference/limits.md
      - reference/glossary.md
  - Results: results.md
