from io import BytesIO

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from PIL import Image, ImageCms

from inventory.models import Product


def upload_picture(staff, picture, **save_options):
    """Add a product with `picture` as a PNG, and return the stored picture."""
    content = BytesIO()
    picture.save(content, "PNG", **save_options)
    form = {"sku": "k", "name": "Kettle", "picture": SimpleUploadedFile("k.png", content.getvalue())}
    assert staff.post("/admin/inventory/product/add/", form).status_code == 302
    with Product.objects.get().picture.open() as file:
        return Image.open(BytesIO(file.read()))


@pytest.mark.parametrize(("size", "expected"), [((5000, 2), (1200, 1)), ((1, 5000), (1, 1200))])
def test_narrow_picture_keeps_at_least_one_pixel(manager, size, expected):
    assert upload_picture(manager, Image.new("RGB", size)).size == expected


def test_16_bit_grey_is_scaled_to_8_bits(manager):
    stored = upload_picture(manager, Image.new("I;16", (8, 8), 0x8000))
    assert stored.getpixel((4, 4)) == pytest.approx((128, 128, 128), abs=3)


@pytest.mark.parametrize(("mode", "options"), [("P", {"transparency": 0}), ("LA", {}), ("RGBA", {})])
def test_transparency_is_preserved(manager, mode, options):
    assert upload_picture(manager, Image.new(mode, (8, 8)), **options).getpixel((4, 4))[3] == 0


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_color_profile_is_converted_to_srgb(manager, mode):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # With its red and blue primaries exchanged, the profile displays a red pixel as blue.
    profile = srgb.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    stored = upload_picture(manager, Image.new(mode, (8, 8), "red"), icc_profile=profile)
    assert stored.getpixel((4, 4))[:3] == pytest.approx((0, 0, 255), abs=5)


@pytest.mark.parametrize(
    "profile", [b"invalid", ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()], ids=len
)
def test_profile_that_does_not_apply_to_grey_picture_is_ignored(manager, profile):
    stored = upload_picture(manager, Image.new("L", (8, 8), 90), icc_profile=profile)
    assert stored.getpixel((4, 4)) == pytest.approx((90, 90, 90), abs=3)


def test_form_rejects_sku_that_differs_only_in_case(manager):
    Product.objects.create(sku="K", name="Kettle")
    response = manager.post("/admin/inventory/product/add/", {"sku": "k", "name": "Kettle"})
    assert "only in letter case" in response.text
