"""`zoo.loader`: batches that shard, resume and bucket."""
