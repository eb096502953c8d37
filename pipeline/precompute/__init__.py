"""Fills the cache with the priors that it lacks, on any number of devices and machines."""

from .run import PrecomputeSummary, precompute

__all__ = ["PrecomputeSummary", "precompute"]
