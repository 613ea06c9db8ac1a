"""PyTorch/XLA's `test` package, whose helpers its examples use."""
