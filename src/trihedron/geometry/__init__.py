"""Small maths on values, for use inside kernels."""
