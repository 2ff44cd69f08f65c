"""Beam search that returns what OpenNMT-py's does, and skips the work that cannot matter."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from onmt_clip4cap.generation.stepping import Hypothesis, Stepper, TokenRules, top_tokens


@dataclass(frozen=True)
class Beams:
    """Partial captions, a row each, by video and then best first."""

    videos: Tensor
    ranks: Tensor  # among the video's beams
    token_ids: Tensor  # (n_beams, length), from the start token on
    log_probabilities: Tensor
    parents: Tensor  # rows in the step before

    def __getitem__(self, rows: Tensor) -> "Beams":
        numbers = rows.nonzero()[:, 0]
        return Beams(*(values[numbers] for values in vars(self).values()))


@dataclass(frozen=True)
class BeamSearch:
    """With a ``beam_size`` of 1, this is greedy search."""

    tokens: TokenRules
    beam_size: int
    n_best: int
    length_penalty: Callable[[int], float] | None = None

    def __call__(self, stepper: Stepper) -> list[list[Hypothesis]]:
        """Return each video's ``n_best`` captions, best first."""
        tokens = self.tokens
        videos = torch.arange(stepper.n_videos, device=stepper.device)
        zeros = torch.zeros_like(videos)
        beams = Beams(videos, zeros, zeros[:, None] + tokens.start_id, zeros.float(), videos)
        finished: list[list[Hypothesis]] = [[] for _ in range(len(videos))]
        best_has_ended = zeros.bool()
        for length in range(1, tokens.max_length + 1):
            log_probabilities = stepper.log_probabilities(beams.token_ids[:, -1])
            beams = self._expand(beams, tokens.ban(log_probabilities, length), stepper.n_videos)
            has_ended = (beams.token_ids[:, -1] == tokens.end_id) | (length == tokens.max_length)
            self._finish(beams[has_ended], finished)
            best_has_ended[beams.videos[has_ended & (beams.ranks == 0)]] = True
            beams = beams[~has_ended & self._can_still_win(beams, finished, best_has_ended)]
            if len(beams.videos) == 0:
                break
            stepper.keep(beams.parents)
        return finished

    def _expand(self, beams: Beams, log_probabilities: Tensor, n_videos: int) -> Beams:
        """Keep each video's ``beam_size`` best extensions by one token."""
        best_of_beam, token_ids = top_tokens(log_probabilities, self.beam_size)  # no other can win
        n_tokens = token_ids.shape[1]
        shape = (n_videos, self.beam_size, n_tokens)
        candidates = beams.log_probabilities.new_full(shape, -torch.inf)
        candidates[beams.videos, beams.ranks] = beams.log_probabilities[:, None] + best_of_beam
        totals, choices = candidates.flatten(1).topk(self.beam_size)
        videos, ranks = totals.isfinite().nonzero(as_tuple=True)

        rows = torch.empty_like(choices)
        rows[beams.videos, beams.ranks] = torch.arange(len(beams.videos), device=rows.device)
        chosen = choices[videos, ranks]
        parents = rows[videos, chosen // n_tokens]
        extended = torch.column_stack(
            [beams.token_ids[parents], token_ids[parents, chosen % n_tokens]]
        )
        return Beams(videos, ranks, extended, totals[videos, ranks], parents)

    def _finish(self, ended: Beams, finished: list[list[Hypothesis]]) -> None:
        scores = ended.log_probabilities
        if self.length_penalty:
            scores = scores / self.length_penalty(ended.token_ids.shape[1])
        rows = zip(
            ended.videos.tolist(), ended.token_ids[:, 1:].tolist(), scores.tolist(), strict=True
        )
        for video, token_ids, score in rows:
            ranked = sorted(
                [*finished[video], Hypothesis(token_ids, score)], key=lambda x: -x.score
            )
            finished[video] = ranked[: self.n_best]

    def _can_still_win(
        self, beams: Beams, finished: list[list[Hypothesis]], best_has_ended: Tensor
    ) -> Tensor:
        """A video is done once its best beam has ended and it has ``n_best`` captions."""
        to_beat = beams.log_probabilities.new_tensor(
            [x[-1].score if len(x) == self.n_best else -torch.inf for x in finished]
        )
        is_done = best_has_ended & to_beat.isfinite()
        if self.length_penalty:
            return ~is_done[beams.videos]
        # Without a length penalty a score only falls, so a beam that is behind stays behind.
        return ~is_done[beams.videos] & (beams.log_probabilities > to_beat[beams.videos])
