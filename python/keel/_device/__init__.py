"""The lazy device's side of PyTorch's dispatcher. Importing it changes nothing in torch: `registration` does."""
