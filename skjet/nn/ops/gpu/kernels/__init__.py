"""The Triton kernels, imported at their first launch. Tensors are contiguous.

Loops of unknown length are ``while`` loops, because with NumPy 2.4 Triton's interpreter cannot
run a ``range`` over a tensor. Integers are not specialised on, so that the code that was checked
is the code that runs.
"""
