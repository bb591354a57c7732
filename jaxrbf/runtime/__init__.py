"""No statistics: the two array backends, row blocks, batching over devices, memory and atomic writes."""
