"""References for scoring, from any annotations that ``clip4cap prepare`` reads."""

from collections.abc import Collection
from pathlib import Path

from onmt_clip4cap.corpora import msrvtt_ids, msvd
from onmt_clip4cap.corpora.corpus import Corpus
from onmt_clip4cap.corpora.formats import read_corpus
from onmt_clip4cap.corpora.ids import video_id
from onmt_clip4cap.storage import PathLike


def read_references(path: PathLike, videos: Collection[str] = ()) -> dict[str, list[str]]:
    """Map the id of every video in an annotation file, or an MSVD folder, to its captions.

    Args:
        path: the annotations.
        videos: the ids that will be looked up. Where they know a video by another name, such as
            MSVD's ``vid1301`` for ``eyhzdC936uk_15_27``, the result uses their name.
    """
    return read_annotations(path, videos).captions


def read_annotations(path: PathLike, videos: Collection[str] = ()) -> Corpus:
    """Read what ``read_references`` does, together with the videos' splits and other names."""
    path = Path(path)
    corpus = msvd.read_msvd([path]) if path.is_dir() else read_corpus(path, published_splits=True)
    corpus = corpus.named_like(videos)
    if unknown := [video for video in videos if video not in corpus.captions]:
        corpus.aliases |= {
            **msvd.other_ids([*corpus.captions, *unknown], [path]),
            **(msrvtt_ids.other_ids(corpus.captions) if msrvtt_ids.is_msrvtt(videos) else {}),
            **{video_id(name): name for name in unknown if video_id(name) != name},
        }
        corpus = corpus.named_like(videos)
    return corpus
