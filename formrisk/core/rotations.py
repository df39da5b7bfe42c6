"""Rotations of a case about its draw axis, for data augmentation and robustness tests."""

import numpy as np
from scipy.spatial.transform import Rotation

from formrisk.core.arrays import Floats, unit_vectors
from formrisk.core.records import value_record
from formrisk.core.settings import Augmentation


@value_record
class DrawAxisRotation:
    """A rotation about the draw axis, optionally after a reflection.

    Heaters, fixtures and input fields are transformed with the part, so each surface location keeps its
    process conditions and its label.
    """

    degrees: float = 0.0
    mirrored: bool = False  # whether to reflect first, in a plane that contains the draw axis

    def compute_pose(self, draw_direction: Floats, centre: Floats) -> Floats:
        """Return the 4x4 transform whose fixed axis passes through `centre` along `draw_direction`."""
        linear = Rotation.from_rotvec(np.radians(self.degrees) * draw_direction).as_matrix()
        if self.mirrored:
            mirror_normal = np.eye(3)[np.argmin(np.abs(draw_direction))]
            mirror_normal = unit_vectors(mirror_normal - (mirror_normal @ draw_direction) * draw_direction)
            linear = linear @ (np.eye(3) - 2 * np.outer(mirror_normal, mirror_normal))
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = linear, centre - linear @ centre
        return pose


NO_ROTATION = DrawAxisRotation()


def build_augmentation_rotations(augmentation: Augmentation) -> list[DrawAxisRotation]:
    """Return evenly spaced rotations of alternating sign.

    With `augmentation.mirror`, the reflections of the original and of each rotation follow.
    """
    step = augmentation.degrees / max((augmentation.rotations + 1) // 2, 1)
    angles = [step * (index // 2 + 1) * (-1) ** index for index in range(augmentation.rotations)]
    mirrored = [DrawAxisRotation(angle, True) for angle in (0.0, *angles)] if augmentation.mirror else []
    return [*map(DrawAxisRotation, angles), *mirrored]
