"""Commands that measure what the docs claim. Their results are kept in results/."""
