"""Dense factorizations and triangular solves, on NumPy arrays and PyTorch tensors."""
