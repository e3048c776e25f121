"""RMSNorm, alone and with the sums of a residual stream."""
