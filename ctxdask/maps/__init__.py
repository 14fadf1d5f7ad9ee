"""Low-resolution maps of a scene: geometry, texture and saliency."""

from ctxdask.core.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "duplicates": ["duplicate_groups"],
        "geometry": ["surface_layout"],
        "layers": ["compute_maps"],
        "saliency": ["itti_saliency"],
        "texture": ["blobworld_texture"],
    },
)
