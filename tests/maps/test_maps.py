import numpy as np
import pytest
from scipy.ndimage import correlate, gaussian_filter

from ctxdask.core.errors import InputError
from ctxdask.maps import saliency, texture
from ctxdask.maps.geometry import surface_layout
from ctxdask.maps.layers import MAP_CHANNELS, MAP_MEANINGS, MAPS, compute_maps
from ctxdask.maps.thumbnail import Thumbnail


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


@pytest.mark.parametrize(
    ("size", "shape"),
    [
        ((375, 500), (60, 80)),
        ((1, 1), (80, 80)),
        ((20, 10000), (1, 80)),
        ((10000, 20), (80, 1)),
        ((1333, 45), (80, 3)),
    ],
)
def test_every_map_has_the_same_cells(size, shape):
    rgb = noise(*size)
    assert MAPS.keys() == MAP_CHANNELS.keys() == MAP_MEANINGS.keys()
    for name, layer in compute_maps(rgb, MAPS).items():
        assert (layer.shape, layer.dtype) == ((*shape, MAP_CHANNELS[name]), np.uint8)
        np.testing.assert_array_equal(layer, compute_maps(np.asfortranarray(rgb), [name])[name])


@pytest.mark.parametrize("image", [noise(9, 9)[..., 0], noise(9, 9) / 255, noise(0, 9)])
def test_other_arrays_are_refused(image):
    with pytest.raises(InputError, match="must be uint8"):
        surface_layout(image)


def test_sky_a_facade_and_a_road():
    rgb = np.empty((240, 320, 3), np.uint8)
    rgb[:70], rgb[70:160], rgb[160:] = (150, 190, 240), (160, 90, 70), (120, 118, 115)
    rgb[70:160][np.ix_(np.arange(90) % 30 < 18, np.arange(320) % 20 < 8)] = 30
    layout = surface_layout(rgb + noise(240, 320) // 40)
    np.testing.assert_allclose(layout.sum(axis=2), 1, atol=1e-5)
    assert layout[[52, 28, 6]].mean(axis=1).argmax(axis=1).tolist() == [0, 1, 2]


def plain_texture(lightness):
    """The definition, with each pixel's own exact direction."""
    padded = np.pad(lightness, 1, mode="edge")
    gradient = np.stack([padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]], -1) / 2

    def blur(values, sigma):
        return gaussian_filter(values, sigma, mode="nearest", truncate=2.5, axes=(0, 1))

    scales, (y, x) = [], np.indices(lightness.shape)
    for sigma in np.arange(1, 8) / 2:
        values, vectors = np.linalg.eigh(blur(gradient[..., None] * gradient[..., None, :], sigma))
        along = np.einsum("yxd,vud->yxvu", gradient, vectors[..., 1])
        polarity = abs(blur(along, sigma)[y, x, y, x]) / blur(abs(along), sigma)[y, x, y, x]
        scales.append(
            [1 - values[..., 0] / values[..., 1], blur(polarity, 2 * sigma), 2 * values.sum(-1) ** 0.5]
        )
    scales = np.array(scales)
    settled = abs(np.diff(scales[:, 1], axis=0, prepend=1)) <= 0.02
    settled[-1] = True
    return scales[settled.argmax(axis=0), :, y, x]


def test_texture_against_its_definition():
    smooth = gaussian_filter(noise(48, 320).astype(float), (4, 6, 0))
    rgb = ((smooth - smooth.min()) / np.ptp(smooth) * 255).astype(np.uint8)
    error = abs(texture.blobworld_texture(rgb) - plain_texture(Thumbnail(rgb).lab[..., 0] / 255))
    assert np.quantile(error.max(axis=2), 0.9) < 0.02  # a few pixels settle at a neighbouring scale


def test_stripes_are_anisotropic_and_unpolarised_and_a_flat_image_has_no_contrast():
    stripes = np.zeros((240, 320, 3), np.uint8)
    stripes[:, np.arange(320) % 16 < 8] = 255
    anisotropy, polarity, contrast = texture.blobworld_texture(stripes)[:, 20:60].mean(axis=(0, 1))
    assert (anisotropy > 0.99, polarity < 0.3, contrast > 0.9) == (True, True, True)
    assert not texture.blobworld_texture(np.full((60, 80, 3), 90, np.uint8)).any()


def test_separable_gabors_equal_two_dimensional_ones():
    image = np.random.default_rng(0).random((30, 40), np.float32)
    y, x = np.mgrid[-4:5, -4:5]
    envelope = np.exp(-(x**2 + y**2) / (2 * 2.33**2))
    envelope /= envelope.sum()
    for angle, energy in zip(np.radians([0, 90, 45, 135]), saliency._gabor_energies(image), strict=True):
        phase = 2 * np.pi / 7 * (x * np.cos(angle) + y * np.sin(angle))
        even, odd = envelope * np.cos(phase), envelope * np.sin(phase)
        expected = sum(abs(correlate(image, k, mode="nearest")) for k in (even - envelope * even.sum(), odd))
        np.testing.assert_allclose(energy, expected, atol=1e-5)


def test_a_lone_peak_outlasts_many_equal_ones():
    lone, many = np.zeros((2, 30, 40))
    lone[14:17, 19:22] = 1
    many[np.ix_(np.arange(30) % 6 < 3, np.arange(40) % 6 < 3)] = 1
    peaks = saliency.normalise(np.stack([lone, many])).max(axis=(1, 2))
    assert peaks[0] > 3 * peaks[1]


def test_the_odd_colour_out_is_the_most_salient():
    rgb = np.full((480, 640, 3), 80, np.uint8)  # as bright as both colours
    assert not saliency.itti_saliency(rgb).any()
    rgb[np.ix_(np.arange(480) % 80 < 32, np.arange(640) % 80 < 32)] = 40, 160, 40
    rgb[160:192, 400:432] = 200, 20, 20
    found = saliency.itti_saliency(rgb)
    np.testing.assert_allclose(np.unravel_index(found.argmax(), found.shape), (21.5, 51.5), atol=2)
