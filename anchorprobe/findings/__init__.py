"""From per-image results to cells, summaries and verdicts."""
