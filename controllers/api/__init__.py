"""The stored formats that the controllers share: kinds, labels and annotations."""
