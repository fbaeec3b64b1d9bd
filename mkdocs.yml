site_name: Gramian
site_description: The Gaussian linear model in one fast, accurate pass over data of any size
theme: readthedocs
use_directory_urls: false
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - tables
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options:
              warnings: false
            filters: ["!^_", "!^(estimator|settings|title|summary)$"]
            heading_level: 3
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Getting started: index.md
  - Tutorial: tutorial.md
  - Coming from elsewhere: coming-from.md
  - Formulas: formulas.md
  - Reading data: data.md
  - Least squares: least-squares.md
  - Inference: inference.md
  - From a fit to an answer: answers.md
  - Tables and pictures: publishing.md
  - Absorbed effects and instruments: effects.md
  - Mixed models and correlated noise: correlated.md
  - From likelihood to Bayes: guide.md
  - Descent, ridge and Bayes: estimators.md
  - Lasso, bounds and folds: lasso.md
  - Wide and sparse data: wide.md
  - Groups and windows: groups-and-windows.md
  - scikit-learn estimators: scikit-learn.md
  - Clusters and GPUs: scale.md
  - Speed: speed.md
  - Method and limits: method.md
  - Model files: model-file.md
  - API reference: api.md
  - Architecture: architecture.md
