"""From features to captions: search, sampling and ensembles."""
