"""One short file a stage: wiring only."""
