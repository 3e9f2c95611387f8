import math

import cv2
import numpy as np
import pytest
import torch
from skimage import data

from medkin.errors import UserError
from medkin.features import MKSIFT, sift_keypoints
from medkin.features.mksift import WINDOWS


def as_batch(*pictures):
    return torch.from_numpy(np.stack(pictures))[:, None] / 255


def blobs(*spots, shape=(90, 120)):
    """Gaussian spots, each (x, y, σ, height), on mid grey."""
    rows, columns = torch.meshgrid(*(torch.arange(float(side)) for side in shape), indexing="ij")
    bumps = (peak * torch.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * s**2)) for x, y, s, peak in spots)
    return (0.5 + sum(bumps))[None, None]


def ours(picture, **options):
    found = MKSIFT(**options).detect(as_batch(picture))
    return [part[0, : found.lengths[0]] for part in found[:4]]


def opencv(picture, keypoints=128):
    points, descriptors = cv2.SIFT_create(keypoints).detectAndCompute(picture, None)
    rows = torch.tensor([(*point.pt, point.size / 2, math.radians(point.angle)) for point in points])
    return rows[:, :2], rows[:, 2], rows[:, 3], torch.from_numpy(descriptors)


def matches(detect, picture, degrees, zoom):
    """How many matches pass Lowe's ratio test and are right, and how many pass it."""
    size = np.array(picture.shape[::-1])
    move = cv2.getRotationMatrix2D(tuple(size / 2), degrees, zoom)
    move[:, 2] += (zoom - 1) * size / 2
    moved = cv2.warpAffine(picture, move, (size * zoom).astype(int), borderMode=cv2.BORDER_REPLICATE)
    (before, *_, first), (after, *_, second) = detect(picture), detect(moved)
    distances, nearest = torch.cdist(first, second).topk(2, largest=False)
    passed = distances[:, 0] < 0.8 * distances[:, 1]
    move = torch.from_numpy(move).float()
    right = (before @ move[:, :2].T + move[:, 2] - after[nearest[:, 0]]).norm(dim=1) < 3
    return np.array([(passed & right).sum(), passed.sum()])


@pytest.fixture
def crops():
    camera = data.camera()
    return as_batch(
        camera[100:197, 200:313], camera[300:397, 220:333], np.zeros((97, 113), np.uint8), camera[:97, :113]
    )


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(("degrees", "zoom"), [(30, 1), (45, 0.7), (75, 1.4)])
def test_matches_across_rotation_and_scale_about_as_well_as_opencv(window, degrees, zoom):
    pictures = data.camera()[50:400, 100:450], data.coins(), data.astronaut()[:350, :350, 1]
    right, passed = sum(matches(lambda each: ours(each, window=window), picture, degrees, zoom) for picture in pictures)
    peer_right, peer_passed = sum(matches(opencv, picture, degrees, zoom) for picture in pictures)
    assert right >= 0.85 * peer_right
    assert right / passed >= peer_right / peer_passed - 0.06


def test_keypoints_and_descriptors_agree_with_opencv():
    picture = data.astronaut()[:300, :350, 1]
    positions, scales, angles, descriptors = ours(picture, window="gaussian")
    peer_positions, peer_scales, peer_angles, peer_descriptors = opencv(picture, keypoints=0)
    turn = (angles[:, None] - peer_angles + math.pi) % math.tau - math.pi
    same = torch.cdist(positions, peer_positions) < scales[:, None] / 2
    same &= ((scales[:, None] / peer_scales).log().abs() < 0.15) & (turn.abs() < 0.15)
    assert same.any(1).float().mean() > 0.7
    mine, theirs = same.nonzero().T
    # OpenCV counts a cell's directions the other way round.
    mirrored = peer_descriptors.view(-1, 16, 8).flip(2).roll(1, 2).flatten(1)
    assert torch.cosine_similarity(descriptors[mine], mirrored[theirs]).median() > 0.98


@pytest.mark.parametrize("sigma", [2.5, 4, 7])
@pytest.mark.parametrize("peak", [0.4, -0.4])
def test_a_blob_is_found_at_its_place_and_size(sigma, peak, device):
    found = MKSIFT().detect(blobs((60.3, 41.6, sigma, peak)).to(device))
    assert found.positions[0, 0].tolist() == pytest.approx([60.3, 41.6], abs=0.05 * sigma)
    # The difference between blurs of σ and kσ responds most to a blob of σ√k.
    assert found.scales[0, 0].item() == pytest.approx(sigma / 2 ** (1 / 6), rel=0.06)


def test_the_strongest_come_first():
    found = MKSIFT().detect(blobs((20, 20, 3, 0.2), (60, 60, 3, -0.4), (100, 30, 3, 0.3)))
    order = found.positions[0].round().unique_consecutive(dim=0)
    assert order[:3].tolist() == [[60, 60], [100, 30], [20, 20]]


def test_fewer_keypoints_are_the_head_of_more(crops):
    torch.testing.assert_close(MKSIFT(10).sequence(crops)[0], MKSIFT(40).sequence(crops)[0][:, :10])


def test_a_quarter_turn_changes_no_descriptor(crops):
    image = crops[:1, :, :97, :97]
    upright, turned = MKSIFT(20).detect(image), MKSIFT(20).detect(image.rot90(1, (2, 3)))
    torch.testing.assert_close(turned.descriptors, upright.descriptors, atol=2e-3, rtol=0)
    torch.testing.assert_close((upright.angles - turned.angles).sin(), torch.ones(1, 20))


def test_brightness_and_contrast_change_no_descriptor(crops):
    torch.testing.assert_close(MKSIFT(20)(0.3 + crops[:2] / 4), MKSIFT(20)(crops[:2]), atol=1e-3, rtol=0)


def test_the_windows_follow_their_formulas_and_change_only_descriptors(crops):
    distances = torch.tensor([0.0, 1.0])
    assert WINDOWS["mixed"](distances).tolist() == pytest.approx([1, 0.45288], abs=1e-5)
    assert WINDOWS["gaussian"](distances).tolist() == pytest.approx([1, 0.60653], abs=1e-5)
    mixed, gaussian = MKSIFT().detect(crops), MKSIFT(window="gaussian").detect(crops)
    assert torch.equal(mixed.positions, gaussian.positions)
    assert (mixed.descriptors - gaussian.descriptors).abs().max() > 0.02


def test_the_three_forms_agree(crops, device):
    crops = crops.to(device)
    descriptors, lengths = MKSIFT().sequence(crops)
    assert 0 == lengths[2] < lengths[0] < 128
    real = torch.arange(128, device=device) < lengths[:, None]
    torch.testing.assert_close(descriptors.norm(dim=2), real.float())
    assert not descriptors[~real].any()

    flat, pooled = MKSIFT(pooled=False), MKSIFT()
    assert torch.equal(flat(crops), descriptors.flatten(1))
    own = descriptors[0, : lengths[0]]
    torch.testing.assert_close(pooled(crops)[0], torch.cat([own.mean(0), own.std(0, correction=0)]))
    assert (len(set(flat.names)), len(set(pooled.names))) == (128 * 128, 256)
    assert not pooled.state_dict()


def test_the_batch_changes_nothing(crops):
    alone = torch.cat([MKSIFT(pooled=False)(image[None]) for image in crops])
    torch.testing.assert_close(MKSIFT(pooled=False)(crops), alone, atol=1e-5, rtol=0)


def test_searching_in_pieces_misses_nothing(crops, monkeypatch):
    whole = MKSIFT(500).sequence(crops)
    monkeypatch.setattr(sift_keypoints, "CPU_PIECE", 777)
    torch.testing.assert_close(MKSIFT(500).sequence(crops), whole)


def test_a_mask_keeps_exactly_the_keypoints_inside_it(crops):
    mask = torch.zeros(2, 97, 113, dtype=torch.bool)
    mask[0, 20:, :60] = True
    everywhere, masked = MKSIFT(500).detect(crops[:2]), MKSIFT(500).detect(crops[:2], mask)
    x, y = everywhere.positions[0].round().T
    inside = (x < 60) & (y >= 20)
    assert masked.lengths.tolist() == [inside.sum().item(), 0]
    assert inside.sum() > 10
    torch.testing.assert_close(masked.descriptors[0, : inside.sum()], everywhere.descriptors[0, inside])


@pytest.mark.parametrize("shape", [(0, 1, 20, 20), (2, 3, 64, 64), (1, 1, 1, 1), (1, 1, 2, 90), (1, 1, 90, 3)])
def test_blank_images_have_no_keypoints(shape):
    images = torch.full(shape, 0.7)
    assert torch.equal(MKSIFT()(images), torch.zeros(shape[0], 256))
    assert MKSIFT().sequence(images)[1].tolist() == [0] * shape[0]


def test_a_straight_edge_has_no_keypoints():
    image = (torch.arange(80) > 37).float().expand(1, 1, 60, 80)
    assert MKSIFT().sequence(image)[1].item() == 0


def test_keypoints_of_noise_lie_inside_images_of_any_shape():
    generator = torch.Generator().manual_seed(0)
    for height, width in torch.randint(1, 70, (30, 2), generator=generator).tolist():
        images = torch.rand(3, 1, height, width, generator=generator)
        found = MKSIFT().detect(images, torch.ones_like(images))
        assert found.descriptors.isfinite().all()
        assert ((found.positions >= 0) & (found.positions <= torch.tensor([width - 1, height - 1]))).all()


@pytest.mark.parametrize("folder", ["cxr/COVID", "cxr/Normal", "oct/DRUSEN"])
def test_low_contrast_scans_fill_the_sequence(shared, folder):
    for path in sorted((shared / folder).iterdir())[:4]:
        assert len(ours(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))[0]) == 128


def test_refusals():
    for options in [{"keypoints": 0}, {"keypoints": 10**9}, {"keypoints": 1.5}, {"window": "box"}]:
        with pytest.raises(UserError, match=next(iter(options))):
            MKSIFT(**options)
    with pytest.raises(UserError, match=r"MKSIFT takes values in \[0, 1\]"):
        MKSIFT().sequence(torch.full((1, 1, 9, 9), 255.0))
    with pytest.raises(UserError, match="MKSIFT got a mask"):
        MKSIFT().sequence(torch.zeros(1, 1, 9, 9), torch.ones(1, 8, 8))
