"""Linear layers with other things around them."""

import rawfuse as rf
from rawfuse.demo.workloads import Workload

CHAINS = (
    Workload(
        "shift_relu", (1024, 8192), lambda: [rf.Linear(8192, 8192), rf.Subtract(0.2), rf.Multiply(1.5), rf.ReLU()]
    ),
    Workload(
        "clamp_logsumexp",
        (1024, 8192),
        lambda: [
            rf.Linear(8192, 8192),
            rf.Multiply(2.0),
            rf.Residual(),
            rf.Clamp(-10.0, 10.0),
            rf.LogSumExp(1, keepdims=True),
            rf.Gated(rf.Mish(), rf.Sequential()),
        ],
    ),
    Workload(
        "wide_groups", (1024, 8192), lambda: [rf.Linear(8192, 8192), rf.GroupNorm(16, 8192), rf.Hardtanh(-2.0, 2.0)]
    ),
    Workload("scale_batchnorm", (16384, 4096), lambda: [rf.Linear(4096, 4096), rf.Scale(4096), rf.BatchNorm(4096)]),
    Workload(
        "batchnorm_gelu", (16384, 4096), lambda: [rf.Linear(4096, 4096), rf.BatchNorm(4096), rf.GELU(), rf.ReLU()]
    ),
    Workload(
        "two_layers_logsumexp",
        (16384, 2048),
        lambda: [rf.Linear(2048, 4096), rf.Sigmoid(), rf.Linear(4096, 1024), rf.LogSumExp(1)],
    ),
    Workload(
        "mean_residual",
        (2048, 8192),
        lambda: [
            rf.Residual(
                rf.Linear(8192, 8192),
                rf.Bias(8192),
                rf.Mean(1, keepdims=True),
                rf.LogSumExp(1, keepdims=True),
                rf.GELU(),
            )
        ],
    ),
    Workload(
        "maxpool_sum", (128, 32768), lambda: [rf.Linear(32768, 32768), rf.MaxPool1d(2), rf.Sum(1), rf.Multiply(0.5)]
    ),
    Workload("skinny_swish", (128, 32768), lambda: [rf.Linear(32768, 32768), rf.Swish(), rf.Multiply(2.0)]),
    Workload(
        "sigmoid_residual", (1024, 8192), lambda: [rf.Linear(8192, 8192), rf.Residual(rf.Sigmoid(), rf.Multiply(2.0))]
    ),
    Workload(
        "batchnorm_softmax",
        (1024, 8192),
        lambda: [rf.Linear(8192, 8192), rf.BatchNorm(8192), rf.Scale(1), rf.Softmax(1)],
    ),
    Workload(
        "groupnorm_swish_twice",
        (1024, 8192),
        lambda: [rf.Linear(8192, 8192), rf.GroupNorm(256, 8192), rf.Swish(), rf.Scale(8192), rf.Swish()],
    ),
    Workload(
        "avgpool_max",
        (1024, 8192),
        lambda: [rf.Linear(8192, 8192), rf.AvgPool1d(16), rf.GELU(), rf.Multiply(2.0), rf.Max(1)],
    ),
    Workload("gelu_softmax", (1024, 8192), lambda: [rf.Linear(8192, 8192), rf.GELU(), rf.Softmax(1)]),
    Workload(
        "deep_narrow",
        (1024, 8192),
        lambda: [
            rf.Linear(8192, 1024),
            rf.ReLU(),
            *(layer for _ in range(15) for layer in (rf.Linear(1024, 1024), rf.ReLU())),
            rf.Linear(1024, 8192),
        ],
    ),
    Workload(
        "bert_block",
        (32, 512, 768),
        lambda: [rf.Residual(rf.Linear(768, 3072), rf.GELU(), rf.Linear(3072, 768)), rf.LayerNorm(768, eps=1e-12)],
    ),
    Workload(
        "swiglu_block",
        (8192, 576),
        lambda: [
            rf.Residual(
                rf.RMSNorm(576, eps=1e-5),
                rf.Gated(rf.Sequential(rf.Linear(576, 1536, bias=False), rf.SiLU()), rf.Linear(576, 1536, bias=False)),
                rf.Linear(1536, 576, bias=False),
            )
        ],
    ),
    Workload("ragged", (3001, 1537), lambda: [rf.Linear(1537, 2010), rf.Mish(), rf.GroupNorm(67, 2010)]),
)
