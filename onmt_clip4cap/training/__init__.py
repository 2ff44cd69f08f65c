"""Caption training: prepared data, batches, the step, validation and checkpoints."""
