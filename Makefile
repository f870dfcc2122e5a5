# Every target sets up .venv/ first: with conda-forge's Detectron2 where there is a conda tool, else with pip alone.
# Where there is no GPU, as on a login node, conda takes a torch for CPUs unless CONDA_OVERRIDE_CUDA names a version.
VENV := $(CURDIR)/.venv
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
PYTHON := $(shell command -v python3)
export PATH := $(VENV)/bin:$(PATH)

.PHONY: setup demo test lint bench package-check

setup: .venv/.installed

.venv/bin/python:
ifdef CONDA
	"$(CONDA)" env create --yes --quiet --prefix "$(VENV)" --file environment.yml
else
	"$(PYTHON)" -m venv .venv
endif

.venv/.installed: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: setup
	.venv/bin/dvc repro
	.venv/bin/sgg ablate demo

test: setup
	.venv/bin/pytest --numprocesses 2 --dist loadfile

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: setup
	.venv/bin/python -m benchmarks $(ONLY)

package-check: setup
	rm -rf dist
	.venv/bin/python -m build --wheel
	.ci/package-check "$(PYTHON)" dist/*.whl
