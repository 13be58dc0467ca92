site_name: microgrid
site_description: Reverse-mode autodiff for plain NumPy. See, check and compile a gradient.
use_directory_urls: false # so that site/index.html works without a server
exclude_docs: |
  *.py
  __pycache__/

theme:
  font: false # which would come from the network
  palette: # whichever the reader's system asks for
    - { media: "(prefers-color-scheme)" }
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
  features: [navigation.sections, navigation.footer, content.code.copy]
extra_css: [style.css]
extra:
  generator: false
  polyfills: [iframe-worker.js] # in place of the offline plugin's, which is on the network

nav:
  - microgrid: index.md
  - tutorial.md
  - Switching: switching.md
  - Guides: [drawing.md, stepping.md, checking.md, training.md, compiling.md, scale.md, gpu.md]
  - Look-up: [reference.md, functions.md, numerics.md, performance.md]
  - Inside: [how-it-works.md, compiler.md, development.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search:
      # Also split at brackets and dots, so that `mg.draw` is found inside `mg.draw(J, "a.svg")`.
      # The word "a" is left out, or it would match every word that starts with that letter.
      separator: '[\s\-,:=\[\]()"`/]+|\.(?!\d)|\b[Aa]\b'
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_labels: false
            members_order: source
            filters: ["!^_"]
