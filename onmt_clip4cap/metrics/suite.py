"""Any choice of the five metrics, ready to use, with the Java processes that they need."""

from collections.abc import Iterable
from contextlib import ExitStack, closing

from onmt_clip4cap.metrics.bleu import bleu
from onmt_clip4cap.metrics.cider import Cider, WordWeights
from onmt_clip4cap.metrics.comparison import Captions, Comparison, Metric, Score
from onmt_clip4cap.metrics.names import checked_metrics
from onmt_clip4cap.metrics.rouge import rouge


class MetricSuite:
    """Start the named metrics. ``close`` ends their Java processes.

    Args:
        corpus: The captions that CIDEr takes its word weights from.
    """

    def __init__(self, names: Iterable[str], corpus: Captions) -> None:
        self.names = checked_metrics(names)
        with ExitStack() as processes:
            self._metrics = [_start(name, corpus, processes) for name in self.names]
            self._processes = processes.pop_all()

    def __call__(self, comparison: Comparison) -> dict[str, Score]:
        return {key: score for metric in self._metrics for key, score in metric(comparison).items()}

    def close(self) -> None:
        self._processes.close()


def _start(name: str, corpus: Captions, processes: ExitStack) -> Metric:
    # The Java metrics are imported only when asked for, to keep the others quick to start.
    match name:
        case "meteor":
            from onmt_clip4cap.metrics.meteor import Meteor

            return processes.enter_context(closing(Meteor()))
        case "spice":
            from onmt_clip4cap.metrics.spice import Spice

            return processes.enter_context(closing(Spice()))
        case "cider":
            return Cider(WordWeights.from_corpus(corpus))
        case _:
            return {"bleu": bleu, "rouge": rouge}[name]
