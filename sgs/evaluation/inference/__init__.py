"""From records to raw outputs: items, batches, stages and their stores."""
