"""A network for inference alone, with fewer and larger steps."""

from copy import deepcopy
from itertools import pairwise

import torch
from timm.models import FeatureListNet
from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn
from torch.nn import functional

from .encoder import RepVggBlock
from .network import Network

# Only in these is a norm known to be the sole reader of the convolution that is listed before it.
_CHAINS = (nn.Sequential, FeatureListNet, BasicBlock, Bottleneck)


@torch.no_grad()
def fuse(network: Network) -> Network:
    """A copy that gives the same answers, with batch norms and RepVGG branches folded into convolutions."""
    fused = deepcopy(network).eval()
    for module in list(fused.modules()):
        if type(module) in _CHAINS:
            _fold_norms(module)
    for module in list(fused.modules()):
        for name, child in list(module.named_children()):
            if isinstance(child, RepVggBlock):
                setattr(module, name, _joined_branches(child))
    return fused.requires_grad_(False).eval()


def _fold_norms(chain: nn.Module) -> None:
    for (_, earlier), (name, norm) in pairwise(list(chain.named_children())):
        convolution = earlier[-1] if type(earlier) is nn.Sequential and len(earlier) else earlier  # as in a deep stem
        if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
            folded = nn.utils.fuse_conv_bn_eval(convolution, norm)
            convolution.weight, convolution.bias = folded.weight, folded.bias
            setattr(chain, name, nn.Identity())


def _joined_branches(block: RepVggBlock) -> nn.Sequential:
    """A 1x1 kernel is the centre of a 3x3 one. Both branches' norms are folded by now."""
    wide, pointwise = block.wide[0], block.pointwise[0]
    wide.get_parameter("weight").add_(functional.pad(pointwise.get_parameter("weight"), (1, 1, 1, 1)))
    wide.get_parameter("bias").add_(pointwise.get_parameter("bias"))
    return nn.Sequential(wide, nn.SiLU())
