"""Gets drains past exhausted budgets, by having the new pod available before the old one is evicted."""
