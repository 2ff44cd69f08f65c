#!/usr/bin/env bash
# Usage: recipes/screenshot.sh WORK_DIR PICTURE.png
#
# Makes the manual's picture of "clip4cap report", which compares three checkpoints of a small model
# on videos of moving shapes. Needs chromium.
set -euo pipefail
(($# == 2)) || { echo "usage: $0 WORK_DIR PICTURE.png" >&2 && exit 1; }
picture=$(realpath "$2")
python "$(dirname "${BASH_SOURCE[0]}")/shapes.py" "$1/videos"
cd "$1"

clip4cap prepare table videos/captions.csv -o lists --test-fraction 0.25 # enough for intervals
clip4cap extract videos -o features
onmt_preprocess -data_type vec -src_dir features -train_src lists/train.src \
  -train_tgt lists/train.tgt -save_data data -overwrite
onmt_train -data data -encoder_type clip4cap -decoder_type clip4cap -rnn_size 128 -dec_layers 2 \
  -batch_size 32 -train_steps 300 -save_checkpoint_steps 50 -seed 1
for step in 50 150 300; do
  onmt_translate -data_type vec -model "model_step_$step.pt" -src_dir features \
    -src lists/test.videos -output "$step steps.txt"
done
clip4cap report {50,150,300}" steps.txt" --videos lists/test.videos --refs lists/test.refs.json \
  --video-dir videos -o report.html

options=(--headless --hide-scrollbars --disable-background-networking --disable-component-update)
((EUID)) || options+=(--no-sandbox) # Chromium refuses to run as root with its sandbox
chromium "${options[@]}" --user-data-dir=chromium --window-size=1180,880 \
  --screenshot="$picture" "file://$PWD/report.html"
