"""Takes a live cluster over from sgl-project/rbg, and gives it back."""
