site_name: microgrid
site_description: Reverse-mode autodiff for plain NumPy. See, check and compile a gradient.
use_directory_urls: false # so that site/index.html works without a server
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false # it would come from the network, so Pygments colours the code
  navigation_depth: 2
extra_css: [style.css]

nav:
  - microgrid: index.md
  - tutorial.md
  - Switching: switching.md
  - Guides: [drawing.md, checking.md, training.md, compiling.md, scale.md]
  - Look-up: [reference.md, functions.md, numerics.md, performance.md]
  - Inside: [how-it-works.md, compiler.md, development.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
      pygments_style: default
  - pymdownx.superfences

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
            show_labels: false
            members_order: source
            filters: ["!^_"]
