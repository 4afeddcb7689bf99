"""The commands. Nothing outside this package imports Hydra, OmegaConf or rich."""
