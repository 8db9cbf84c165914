"""The learnable post-processing framework of Zhu et al. (SIGIR 2021), on which `scale` and `gen` are built."""
