import torch

# The tensors are tiny, and idle threads would spin on the cores that other test processes need.
torch.set_num_threads(1)
