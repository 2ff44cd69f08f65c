"""Using a checkpoint: onmt_translate, Captioner, subtitles, export and stops."""
