"""What kernels know about each family of box: how to read one, and how two overlap."""
