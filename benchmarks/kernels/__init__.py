"""What can be learned about the GPU's path without a GPU. Nothing here is a timing of one."""
