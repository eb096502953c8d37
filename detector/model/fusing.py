"""The same network with fewer and larger steps."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import chain, pairwise

import torch
from timm.models import FeatureListNet
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn import functional

from .encoder import RepVggBlock
from .network import Network

# Only in these is a norm known to be the sole reader of the convolution that is listed before it.
_CHAINS = (nn.Sequential, FeatureListNet, BasicBlock, Bottleneck)


class NormedConvolution(nn.Module):
    """A norm whose statistics are fixed scales the kernel rather than the map, which saves a pass each way."""

    def __init__(self, convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, norm

    def folded(self) -> tuple[Tensor, Tensor]:
        """The kernel and the bias."""
        convolution, norm = self.convolution, self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        mean = norm.running_mean if convolution.bias is None else norm.running_mean - convolution.bias
        return convolution.weight * scale[:, None, None, None], norm.bias - mean * scale

    def forward(self, feature_map: Tensor) -> Tensor:
        return self.convolution._conv_forward(feature_map, *self.folded())


def fold_fixed_norms(network: Network) -> Network:
    """A view of the same weights, with each norm that is in evaluation mode folded. It can be trained."""
    view = deepcopy(network, {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())})
    for convolution_name, norm_name in list(_convolutions_and_norms(view)):
        convolution, norm = view.get_submodule(convolution_name), view.get_submodule(norm_name)
        if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d and not norm.training:
            view.set_submodule(convolution_name, NormedConvolution(convolution, norm))
            view.set_submodule(norm_name, nn.Identity())
    return view


@torch.no_grad()
def fuse(network: Network) -> Network:
    """A copy for inference that gives the same answers, with batch norms and RepVGG branches folded for good."""
    fused = fold_fixed_norms(deepcopy(network).eval())
    for name, module in list(fused.named_modules()):
        if isinstance(module, NormedConvolution):
            module.convolution.weight, module.convolution.bias = map(nn.Parameter, module.folded())
            fused.set_submodule(name, module.convolution)
    for name, module in list(fused.named_modules()):
        if isinstance(module, RepVggBlock):
            fused.set_submodule(name, _joined_branches(module))
    return fused.requires_grad_(False).eval()


def _convolutions_and_norms(network: Network) -> Iterator[tuple[str, str]]:
    """The names of all neighbours that could be such a pair."""
    for prefix, module in network.named_modules():
        if type(module) in _CHAINS:
            for (name, earlier), (later_name, _) in pairwise(module.named_children()):
                inner = [*earlier.named_children()][-1:] if type(earlier) is nn.Sequential else []  # as in a deep stem
                yield ".".join([prefix, name, *(last for last, _ in inner)]), f"{prefix}.{later_name}"


def _joined_branches(block: RepVggBlock) -> nn.Sequential:
    """A 1x1 kernel is the centre of a 3x3 one. Both branches' norms are folded by now."""
    wide, pointwise = block.wide[0], block.pointwise[0]
    wide.get_parameter("weight").add_(functional.pad(pointwise.get_parameter("weight"), (1, 1, 1, 1)))
    wide.get_parameter("bias").add_(pointwise.get_parameter("bias"))
    return nn.Sequential(wide, nn.SiLU())
