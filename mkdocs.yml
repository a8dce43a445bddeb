site_name: flownb
site_description: Build LLM pipelines in a notebook, one step a cell, and ship them as a plain Python module.
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site can be opened from the disk

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - Home: README.md
  - Guide:
      - guide/first-flow.md
      - guide/model.md
      - guide/examples.md
      - guide/table.md
      - guide/export.md
      - guide/production.md
      - guide/your-code.md
  - Recipes:
      - recipes/classify-csv.md
      - recipes/extract-pdfs.md
      - recipes/answer-from-documents.md
      - recipes/long-documents.md
      - recipes/categories.md
      - recipes/match-tables.md
      - recipes/chain.md
      - recipes/routing.md
      - recipes/cascade.md
      - recipes/parallel.md
      - recipes/workers.md
      - recipes/critique-loop.md
      - recipes/agent.md
      - recipes/fastapi.md
      - recipes/local-model.md
      - recipes/ci.md
      - recipes/failed-runs.md
      - recipes/two-people.md
      - recipes/langgraph.md
  - Reference:
      - reference/glossary.md
      - reference/magics.md
      - reference/staleness.md
      - reference/widget.md
      - reference/examples.md
      - reference/improving.md
      - reference/python.md
      - reference/control.md
      - reference/providers.md
      - reference/clients.md
      - reference/tools.md
      - reference/recording.md
      - reference/effects.md
      - reference/cache.md
      - reference/tables.md
      - reference/shares.md
      - reference/long.md
      - reference/bills.md
      - reference/learning.md
      - reference/export.md
      - reference/conversations.md
      - reference/serving.md
      - reference/cli.md
      - reference/api.md
      - reference/limits.md
  - The project:
      - performance.md
      - architecture.md
