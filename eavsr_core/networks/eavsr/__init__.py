"""EAVSR and EAVSR+ (Wang et al., 2023)."""
