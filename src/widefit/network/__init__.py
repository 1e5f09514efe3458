"""The fitted network and its parts: features, input maps, units and sketches."""
