#!/usr/bin/env bash
# Usage: tests/run.sh [--all] [PYTEST_ARGUMENT...]
#
# Installs what it needs, then runs the linters, the docs build and the tests. --all adds the slow
# tests: the recipes, the walkthrough, clean installs and full-size data.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source recipes/setup.sh

install_project test
need_debian_package git git --version
# pycocoevalcap, the tests' oracle, runs on Java; so do METEOR and SPICE, whose jars Maven fetches.
need_debian_package default-jre-headless java -version
need_debian_package maven mvn -version
need_debian_package chromium chromium --version  # opens the report's page
clip4cap setup spice

tests/lint.sh
sphinx-build --quiet --fail-on-warning --fresh-env docs docs/_build
pytest "$@"
