"""CLIP as a video-text matching model."""

import re
from collections.abc import Callable, Sequence

import open_clip
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.utils.checkpoint import checkpoint

from onmt_clip4cap.compute.devices import mixed_precision
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.backbone import TOWER_PREFIX, Backbone
from onmt_clip4cap.extractors.backbones.text_tower import encode_tokens, load_tokenizer
from onmt_clip4cap.extractors.vtm.batches import PairBatch
from onmt_clip4cap.extractors.vtm.loss import gather_batch, matching_loss, mean_pool
from onmt_clip4cap.extractors.vtm.settings import Resources

# What CLIP4Clip leaves untrained: all that lies below each tower's first block.
_EMBEDDINGS = re.compile(
    r"(text\.)?(token_embedding|positional_embedding|transformer\.embeddings)|logit_bias"
    r"|visual\.(conv\d|bn\d|class_embedding|positional_embedding|ln_pre)"  # open_clip's own towers
    r"|visual\.trunk\.(patch_embed|pos_embed|cls_token|reg_token|norm_pre|stem)"  # timm's
)
_BLOCK = re.compile(r".*?(blocks|layer\d?)\.\d+\.")


class Matcher(nn.Module):
    """Embeds videos and captions in one space. Called on a batch, it returns the loss.

    It always stays in evaluation mode: CLIP4Clip has no dropout, and batch statistics would make
    the result depend on the micro-batches.
    """

    def __init__(
        self,
        backbone: Backbone,
        device: torch.device,
        dtype: torch.dtype,
        micro_batch: int = Resources.micro_batch,
    ) -> None:
        super().__init__()
        if not isinstance(backbone.model, open_clip.CLIP | open_clip.CustomTextCLIP):
            raise InputError(
                f"matching needs an image and a text tower and nothing else, as CLIP and SigLIP "
                f"have; {backbone.name} can only extract features"
            )
        self.backbone, self.device, self.dtype = backbone, device, dtype
        self.clip = backbone.model.to(device)
        self.micro_batch = micro_batch
        self.tokenize = load_tokenizer(backbone.name)

    def freeze(self, n_blocks: int) -> None:
        """Stop training both towers' embeddings and their first ``n_blocks`` blocks."""
        weights = dict(self.clip.named_parameters())
        blocks = dict.fromkeys(block[0] for name in weights if (block := _BLOCK.match(name)))
        of_images = [block for block in blocks if block.startswith(TOWER_PREFIX)]
        of_text = [block for block in blocks if block not in of_images]
        first_blocks = (*of_images[:n_blocks], *of_text[:n_blocks])
        for name, parameter in weights.items():
            if _EMBEDDINGS.match(name) or name.startswith(first_blocks):
                parameter.requires_grad = False

    def forward(self, batch: PairBatch) -> Tensor:
        videos = gather_batch(self.embed_videos(batch.frames, batch.n_frames))
        captions = gather_batch(self.embed_tokens(batch.tokens))
        scale = self.clip.logit_scale.exp()
        return matching_loss(videos, captions, scale, batch.videos.to(self.device))

    def embed_videos(self, frames: Tensor, n_frames: Tensor) -> Tensor:
        """Map RGB frames, ``n_frames[i]`` of the i-th video, to ``(n_videos, dim)``."""
        return mean_pool(self._in_micro_batches(self.backbone.encode, frames), n_frames)

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        """Map ``(n_captions, context_length)`` ids to ``(n_captions, dim)``, of length 1."""
        tokens = tokens.to(self.device)
        vectors = self._in_micro_batches(lambda part: encode_tokens(self.clip, part), tokens)
        return normalize(vectors, dim=-1)

    @torch.no_grad()
    def embed_captions(self, captions: Sequence[str]) -> Tensor:
        """Embed any number of captions for retrieval, those of like length together."""
        tokens = self.tokenize(list(captions))
        by_length = tokens.count_nonzero(dim=1).argsort(stable=True)
        return self.embed_tokens(tokens[by_length])[by_length.argsort()]

    def _in_micro_batches(self, tower: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Run a tower with one micro-batch's activations in memory, for the whole batch's gradient.

        This is gradient caching. A checkpointed micro-batch keeps only its embeddings. Once the
        loss has given their gradients, it is run again to pass those on to the weights. The last
        one keeps its activations, since the backward pass starts with it.
        """

        def run(part: Tensor) -> Tensor:
            with mixed_precision(self.device, self.dtype):
                return tower(part).float()

        *earlier, last = inputs.tensor_split(-(-len(inputs) // self.micro_batch))
        outputs = [checkpoint(run, part, use_reentrant=False) for part in earlier]
        return torch.cat([*outputs, run(last)])
