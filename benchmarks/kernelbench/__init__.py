"""Our own programs for a sample of KernelBench (github.com/ScalingIntelligence/KernelBench), at its shapes."""
