# `make site` builds this into build/site with Zensical. The site fetches nothing from other hosts.
site_name: otel-trajectory
site_description: Turn OpenTelemetry spans into agent trajectories.
site_dir: build/site

theme:
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.tabs
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css:
  - site.css

extra:
  generator: false

# Only what GitHub's Markdown has too, so that a page reads the same in both.
markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3
  - tables
  - pymdownx.highlight
  - pymdownx.superfences

nav:
  - Start:
      - index.md
      - tutorial.md
      - your-files.md
  - Guides:
      - Record:
          - guides/frameworks.md
          - guides/own-loop.md
          - guides/resuming.md
          - guides/coding-agents.md
          - guides/other-languages.md
          - guides/migrate.md
      - Find and fix failures:
          - guides/investigate.md
          - guides/viewer.md
          - guides/feedback.md
          - guides/review.md
          - guides/judges.md
          - guides/checks.md
          - guides/compare.md
          - guides/alerts.md
          - guides/sql.md
          - guides/mcp.md
          - guides/prove-a-fix.md
      - Operate:
          - guides/redact.md
          - guides/retention.md
          - guides/erase.md
          - guides/deploy.md
          - guides/collector.md
          - guides/clickhouse.md
          - guides/export.md
  - Concepts:
      - concepts/trajectories.md
      - concepts/verdicts.md
      - concepts/replay.md
      - concepts/privacy.md
      - concepts/storage.md
  - Reference:
      - reference/index.md
      - reference/python.md
      - reference/commands.md
      - reference/settings.md
      - reference/trajectory.md
      - reference/checks.md
      - reference/sql.md
      - reference/storage.md
      - reference/http.md
      - reference/attributes.md
      - reference/frameworks.md
      - reference/formats.md
      - reference/redaction.md
  - About:
      - limits.md
      - quality.md
      - performance.md
      - architecture.md
