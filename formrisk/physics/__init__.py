"""Physical laws on a grid, as NumPy operators. `training` turns them into losses."""
