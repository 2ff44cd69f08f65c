"""The image models: presets, loading, our own ViT, text towers and tuned weights."""
