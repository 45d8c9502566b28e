"""Runs whole regions of a network on our own kernels; docs/plans.md gives the stages."""
