"""`zoo.loader`: batches that shard, resume and bucket, on torch's DataLoader."""
