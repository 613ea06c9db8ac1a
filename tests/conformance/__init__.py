"""Checks Keel against PyTorch's own operator samples. Run `python -m tests.conformance --help`."""
