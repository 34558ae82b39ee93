"""The geometry under 3D perception, on the CPU and CUDA, with nothing to build."""

__version__ = "0.1.0"
