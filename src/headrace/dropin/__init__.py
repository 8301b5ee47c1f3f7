"""What the drop-in DataLoaders share: the engine, driven by the sampler of the original."""
