#!/usr/bin/env bash
# Usage: recipes/msvd/test_early_stops.sh WORK_DIR/MODEL [OPTION...]
#
# Scores the checkpoints that find_val_stops.sh chooses on the test videos.
# The options are those of "clip4cap stops".
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../stages.sh"

parse_options 1 "${@:1:1}"
test_stops "$1/lists" "$1/features" "$1/model" --patience 10 --max-length 20 "${@:2}"
