# Python, pip and uv, with a virtualenv in .venv whose native code may load.
version: 1
exec:
  allow:
    - python3
    - python
    - pip
    - pip3
    - uv
    - ./.venv
    - /tmp # pip builds a source package there, with tools that it has just installed
