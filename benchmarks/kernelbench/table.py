"""The problems and their sizes. Plain data: it needs no GPU and no PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Program:
    #: Its level and number in KernelBench, as "1/63".
    key: str
    file: Path
    kernel: str
    sizes: Mapping[str, int]
    #: Ragged, and quick to emulate.
    small: Mapping[str, int]
    #: An input's mean and deviation, where the usual ones would make a result that shows no fault.
    spreads: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def arguments(self) -> list[str]:
        """What follows `heddle explain`."""
        defines = [word for name, size in self.sizes.items() for word in ("-D", f"{name}={size}")]
        return [str(self.file), "-k", self.kernel, *defines]


def _program(
    kernel: str, names: str, sizes: tuple[int, ...], small: tuple[int, ...], **spreads: tuple[float, float]
) -> Program:
    level, number = kernel.removeprefix("l").split("_")[:2]
    file = Path(__file__).resolve().with_name(f"level{level}.hd")
    real, few = (dict(zip(names, each, strict=True)) for each in (sizes, small))
    return Program(f"{level}/{number}", file, kernel, real, few, spreads)


_ALL = [
    _program("l1_3_batched_matmul", "LMKN", (128, 512, 1024, 2048), (2, 20, 40, 24)),
    _program("l1_6_deep_matmul", "MKN", (256, 524288, 256), (16, 520, 24)),
    _program("l1_9_shallow_matmul", "MKN", (32768, 32, 32768), (70, 32, 72)),
    _program("l1_12_diagonal_matmul", "MN", (4096, 4096), (19, 40)),
    _program("l1_15_triangular_matmul", "N", (4096,), (72,)),
    _program("l1_18_transposed_matmul", "MKN", (2048, 8192, 4096), (24, 72, 40)),
    _program("l1_21_sigmoid", "NC", (4096, 393216), (5, 200)),
    _program("l1_24_log_softmax", "NC", (4096, 393216), (5, 200)),
    _program("l1_27_selu", "NC", (4096, 393216), (5, 200)),
    _program("l1_30_softsign", "NC", (4096, 393216), (5, 200)),
    _program("l1_33_batch_norm", "NCHW", (112, 64, 512, 512), (3, 5, 6, 8), X=(0.5, 2)),
    _program("l1_36_rms_norm", "NCHW", (112, 64, 512, 512), (2, 12, 5, 8)),
    _program("l1_39_l2_norm", "NC", (32768, 65535), (5, 255)),
    _program("l1_42_max_pool", "NCHW", (32, 64, 512, 512), (2, 3, 9, 16)),
    _program("l1_45_average_pool", "NCHW", (16, 64, 2048, 2048), (2, 3, 24, 40)),
    _program("l1_48_mean", "NHW", (128, 4096, 4095), (3, 40, 31)),
    _program("l1_51_argmax", "NHW", (128, 4096, 4095), (3, 40, 31)),
    _program("l1_54_conv3d", "NCKDHW", (16, 3, 64, 64, 64, 64), (2, 3, 16, 4, 5, 8)),
    _program("l1_57_conv_transposed", "NCKHW", (8, 64, 64, 1024, 1024), (2, 16, 24, 5, 8)),
    _program("l1_60_conv3d", "NCKDHW", (16, 3, 64, 64, 64, 64), (1, 3, 16, 4, 7, 16)),
    _program("l1_63_conv", "NCKHW", (16, 16, 128, 1024, 1024), (2, 16, 24, 7, 16)),
    _program("l1_66_conv3d", "NCKDHW", (8, 3, 64, 16, 128, 128), (2, 3, 8, 3, 6, 11)),
    _program("l1_69_conv_transposed", "NCKHW", (64, 64, 128, 128, 256), (2, 16, 24, 3, 8)),
    _program("l1_72_conv3d_transposed_grouped", "NCGDHW", (8, 32, 8, 12, 24, 48), (1, 8, 3, 2, 3, 4)),
    _program("l1_75_conv_transposed_grouped", "NCGHW", (16, 32, 16, 128, 256), (2, 8, 3, 3, 4)),
    _program("l1_78_conv_transposed_padded", "NCKHW", (8, 32, 32, 512, 1024), (2, 16, 24, 4, 8)),
    _program("l1_81_conv_transposed_dilated", "NCKHW", (16, 32, 64, 64, 128), (1, 16, 8, 3, 4)),
    _program("l1_84_conv_depthwise", "NCHW", (64, 128, 256, 512), (2, 5, 7, 16)),
    _program("l1_87_conv_pointwise", "NCKHW", (16, 64, 128, 1024, 1024), (2, 16, 24, 5, 8)),
    _program("l1_90_cumprod", "NT", (32768, 32768), (5, 300), X=(1, 0.004)),
    _program("l1_93_masked_cumsum", "NT", (32768, 32768), (5, 300)),
    _program("l1_96_huber_loss", "NC", (32768, 32768), (5, 200)),
    _program("l1_99_triplet_loss", "NC", (32768, 8192), (9, 200)),
    _program("l2_4_conv_mish", "NCKHW", (128, 64, 128, 256, 256), (2, 16, 24, 6, 8)),
    _program("l2_8_conv3d_pools_sum", "NCKDHW", (128, 8, 16, 16, 64, 64), (2, 8, 16, 4, 7, 8)),
    _program("l2_12_linear_leaky_relu", "NCK", (1024, 8192, 8192), (20, 72, 40)),
    _program("l2_16_conv_transposed_mish", "NCKHW", (128, 64, 64, 128, 128), (2, 16, 24, 3, 4)),
    _program("l2_20_conv3d_transposed_residuals", "NCKDHW", (16, 32, 64, 16, 32, 32), (1, 16, 8, 2, 3, 4)),
    _program("l2_24_conv3d_min_softmax", "NCKDHW", (128, 3, 24, 24, 32, 32), (2, 3, 24, 5, 4, 8)),
    _program("l2_28_linear_instance_norm", "NCK", (1024, 8192, 8192), (20, 72, 40)),
    _program("l2_32_conv_min", "NCKHW", (128, 64, 128, 256, 256), (2, 16, 24, 6, 8)),
    _program("l2_36_conv_transposed_min_sum", "NCKHW", (16, 64, 128, 128, 128), (2, 16, 24, 3, 4), bias=(2, 0.25)),
    _program("l2_40_linear_residual", "NCK", (16384, 4096, 4096), (20, 72, 40)),
    _program("l2_44_conv_transposed_means", "NCKHW", (16, 64, 128, 128, 128), (2, 16, 24, 3, 4), X=(1, 1)),
    _program("l2_48_conv3d_tanh_sigmoid", "NCKDHW", (128, 3, 16, 16, 64, 64), (2, 3, 16, 4, 5, 8)),
    _program("l2_52_conv_mish_batch_norm", "NCKHW", (64, 64, 128, 128, 128), (2, 16, 24, 6, 8)),
    _program("l2_56_linear_sigmoid_sum", "NCK", (128, 32768, 32768), (20, 72, 40)),
    _program("l2_60_conv3d_transposed_group_norm", "NCKDHW", (128, 3, 16, 16, 32, 32), (2, 3, 8, 2, 3, 4)),
    _program("l2_64_linear_logsumexp", "NCK", (1024, 8192, 8192), (20, 72, 40)),
    _program("l2_68_linear_min", "NCK", (128, 16384, 16384), (20, 72, 40), limit=(2, 0)),
    _program("l2_72_conv3d_transposed_batch_norm", "NCKDHW", (64, 3, 16, 32, 32, 32), (2, 3, 8, 3, 4, 6)),
    _program("l2_76_linear_relu", "NCK", (1024, 8192, 8192), (20, 72, 40)),
    _program("l2_80_linear_max_gelu", "NCK", (1024, 8192, 8192), (20, 72, 40)),
    _program("l2_84_linear_batch_norm_softmax", "NCK", (1024, 8192, 8192), (20, 72, 40), factor=(0.5, 0)),
    _program("l2_88_linear_group_norm", "NCK", (1024, 8192, 8192), (20, 72, 96)),
    _program("l2_92_conv_group_norm_logsumexp", "NCKHW", (128, 8, 64, 128, 128), (2, 8, 24, 6, 8)),
    _program("l2_96_conv3d_transposed_pools", "NCKDHW", (128, 3, 16, 16, 32, 32), (2, 3, 8, 2, 3, 4)),
    _program("l2_100_conv3d_transposed_clamp", "NCKDHW", (16, 64, 128, 24, 48, 48), (1, 16, 8, 2, 3, 4), X=(0, 2)),
]
PROGRAMS = {each.key: each for each in _ALL}
