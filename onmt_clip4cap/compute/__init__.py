"""Where and how the work is done: devices, precisions and processes."""
