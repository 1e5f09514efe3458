"""Write the example tables: simulated tip deflections of cantilever beams, with 2 % measurement noise."""

import csv
from pathlib import Path

import numpy as np

MODULUS = {"steel": 200e3, "titanium": 115e3, "aluminium": 69e3}  # N/mm^2

rng = np.random.default_rng(0)
for file_name, row_count, column_count in (("beams.csv", 300, 6), ("new_beams.csv", 5, 5), ("fresh_beams.csv", 60, 6)):
    with open(Path(__file__).with_name(file_name), "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["material", "length_mm", "width_mm", "depth_mm", "load_n", "deflection_mm"][:column_count])
        for _ in range(row_count):
            material = rng.choice(list(MODULUS))
            length, width, depth, load = rng.integers([600, 25, 35, 200], [1000, 45, 50, 600])
            deflection = 4 * load * length**3 / (MODULUS[material] * width * depth**3) * rng.normal(1, 0.02)
            writer.writerow([material, length, width, depth, load, f"{deflection:.3f}"][:column_count])
