# conda env create -f environment.yml && conda activate detcourse && detcourse lab
name: detcourse
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pytorch>=2.11
  - torchvision>=0.26
  - anywidget>=0.9.21
  - jupyterlab>=4.2,<5
  - matplotlib-base>=3.10
  - msgspec>=0.19
  - numba>=0.60
  - scikit-image>=0.24
  - scipy>=1.12
  - pip
  # The course itself, and those of its requirements that need no compiled library.
  - pip:
      - --editable .[dev]
