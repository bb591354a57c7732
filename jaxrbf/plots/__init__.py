"""Pictures of data and fits. Each function returns a matplotlib figure."""
