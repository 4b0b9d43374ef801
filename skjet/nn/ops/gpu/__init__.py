"""Operations on CUDA, by Triton kernels that neither pad nor use atomics.

No launch depends on the jets' sizes but through the shapes of its tensors, so all can be compiled
and captured in CUDA graphs.
"""
