#!/usr/bin/env bash
# Usage: recipes/quickstart.sh VIDEOS
#        recipes/quickstart.sh [VIDEO_FOLDER CAPTION_FILE] [--work DIR]
#
# Installs what it needs. Given only a video or a folder of them, it captions them with the starter.
# Given a table of their captions too, it runs "clip4cap train", which leaves DIR/model/model.pt.
# Without arguments it makes videos of moving shapes, trains on them with the onmt_* commands, and
# captions and scores others. DIR is work/own or work/quickstart by default.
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
((${#arguments[@]} == 0)) || exec clip4cap train "${arguments[@]}" -o "${work:-work/own}/model"
count_gpus

work=${work:-work/quickstart} videos=$work/videos captions=$work/videos/captions.csv
model=(-rnn_size 128 -dec_layers 2 -train_steps 600 -valid_steps 200 -report_every 200)
log "Making videos of moving shapes"
python "$here/shapes.py" "$videos"

log "Splitting the videos into training, validation and test"
clip4cap prepare table "$captions" -o "$work/lists"

log "Extracting CLIP features"
clip4cap extract "$videos" -o "$work/features"

log "Training"
preprocess "$work/lists" "$work/features" "$work"
train "$work" "$work/model" 32 -encoder_type clip4cap -decoder_type clip4cap "${model[@]}" \
  -valid_refs "$work/lists/val.refs.json" -keep_checkpoint 1 -seed 1

log "Captioning the test videos with $work/model/model.pt"
caption "$work/lists/test.videos" "$work/features" "$work/captions.txt" "$work/model/model.pt"
paste "$work/lists/test.videos" "$work/captions.txt" | sed -n '1,20s/\.npy\t/: /p'
echo
clip4cap score "$work/captions.txt" --videos "$work/lists/test.videos" \
  --refs "$work/lists/test.refs.json"
