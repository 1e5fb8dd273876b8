"""What a run keeps on disk: shards, weights and the records of its stages."""
