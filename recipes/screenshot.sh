#!/usr/bin/env bash
# Usage: recipes/screenshot.sh QUICKSTART_DIR PICTURE.png
#
# Makes the manual's picture of "clip4cap report". It compares the model that quickstart.sh left in
# QUICKSTART_DIR with two that train for a shorter time. Needs chromium.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/stages.sh"
(($# == 2)) || fail "usage: $0 QUICKSTART_DIR PICTURE.png"
work=$1 picture=$2
count_gpus

for steps in 60 150; do
  train "$work" "$work/model$steps" 32 -encoder_type clip4cap -decoder_type clip4cap -rnn_size 128 \
    -dec_layers 2 -train_steps "$steps" -seed 1
  caption "$work/lists/test.videos" "$work/features" "$work/captions$steps.txt" \
    "$work/model$steps/model.pt"
done
clip4cap report "$work"/captions{60,150,}.txt --names {60,150,600}" steps" -o "$work/report.html" \
  --videos "$work/lists/test.videos" --refs "$work/lists/test.refs.json" --video-dir "$work/videos"

options=(--headless --hide-scrollbars --disable-background-networking --disable-component-update)
((EUID)) || options+=(--no-sandbox) # Chromium refuses to run as root with its sandbox
chromium "${options[@]}" --user-data-dir="$work/chromium" --window-size=1180,812 \
  --screenshot="$picture" "file://$(realpath "$work/report.html")"
