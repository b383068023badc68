"""The maths that every algorithm shares: tensors in, tensors out."""
