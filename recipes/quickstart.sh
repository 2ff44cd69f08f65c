#!/usr/bin/env bash
# Usage: recipes/quickstart.sh VIDEOS
#        recipes/quickstart.sh [VIDEO_FOLDER CAPTION_FILE] [--work DIR]
#
# Installs what it needs. Given only a video or a folder of them, it captions them with the starter.
#
# Otherwise it trains a small captioner, and captions and scores videos that it did not train on.
# Without arguments it makes videos of moving shapes. CAPTION_FILE is any table that
# "clip4cap prepare table" reads. Results go to work/quickstart or work/own.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
source "$here/stages.sh"
source "$here/setup.sh"

if (($# == 1)) && [[ $1 != -* ]]; then
  [[ -e $1 ]] || fail "there is no video or folder $1"
  install_project ""
  exec clip4cap caption "$1"
fi

work=
if (($# == 0)) || [[ $# == 2 && $1 == --work ]]; then
  parse_options 0 "$@"
else
  parse_options 2 "$@"
  [[ -d ${arguments[0]} ]] || fail "${arguments[0]} is not a folder"
  [[ -f ${arguments[1]} ]] || fail "${arguments[1]} is not a file"
fi
install_project ""
count_gpus

if ((${#arguments[@]})); then
  work=${work:-work/own} videos=${arguments[0]} captions=${arguments[1]}
  batch_size=64 model=(-rnn_size 256)
else
  work=${work:-work/quickstart} videos=$work/videos captions=$work/videos/captions.csv
  batch_size=32 model=(-rnn_size 128 -dec_layers 2 -train_steps 600 -valid_steps 200 -report_every 200)
  log "Making videos of moving shapes"
  python "$here/shapes.py" "$videos"
fi

log "Splitting the videos into training, validation and test"
clip4cap prepare table "$captions" -o "$work/lists"
[[ -e $work/lists/val.videos && -e $work/lists/test.videos ]] \
  || fail "$captions leaves no videos for validation or testing"

log "Extracting CLIP features"
clip4cap extract "$videos" -o "$work/features"

log "Training"
preprocess "$work/lists" "$work/features" "$work"
train "$work" "$work/model" "$batch_size" -encoder_type clip4cap -decoder_type clip4cap "${model[@]}" \
  -valid_refs "$work/lists/val.refs.json" -keep_checkpoint 1 -seed 1

log "Captioning the test videos with $work/model/model.pt"
caption "$work/lists/test.videos" "$work/features" "$work/captions.txt" "$work/model/model.pt"
paste "$work/lists/test.videos" "$work/captions.txt" | sed -n '1,20s/\.npy\t/: /p'
echo
clip4cap score "$work/captions.txt" --videos "$work/lists/test.videos" \
  --refs "$work/lists/test.refs.json"
