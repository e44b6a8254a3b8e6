"""The admission webhook on `pods/eviction`, which is the only place where a blocked eviction shows."""
