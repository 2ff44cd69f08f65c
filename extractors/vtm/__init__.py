"""Video-text matching: section 2.1 of the paper."""
