"""What to make of a trained network: its calibration, its scores, and the maps that it knows."""
