"""Products and their pictures."""

from contextlib import suppress
from hashlib import blake2b
from io import BytesIO
from typing import Any

from django import forms
from django.contrib import admin
from django.core.files.base import ContentFile
from django.core.files.uploadedfile import UploadedFile
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from PIL import Image, ImageCms, ImageOps

from inventory.models import Product

MAX_SIDE_PIXELS = 1200
MAX_MEGAPIXELS = 64


class ProductForm(forms.ModelForm):  # type: ignore[type-arg]
    def clean_picture(self) -> Any:
        return convert_upload(self.cleaned_data["picture"], MAX_SIDE_PIXELS)


def convert_upload(upload: Any, max_side_pixels: int) -> Any:
    """Return a new upload as a WebP file named by its hash. Any other ImageField value passes through."""
    if not isinstance(upload, UploadedFile):
        return upload
    picture = Image.open(upload)
    if picture.width * picture.height > MAX_MEGAPIXELS * 1_000_000:
        raise forms.ValidationError(_("A picture can have at most %d megapixels.") % MAX_MEGAPIXELS)
    try:
        content = encode_picture(picture, max_side_pixels)
    except (OSError, ValueError):
        raise forms.ValidationError(_("The picture is damaged. Save it again as JPEG or PNG.")) from None
    return ContentFile(content, f"{blake2b(content, digest_size=8).hexdigest()}.webp")


def encode_picture(picture: Image.Image, max_side_pixels: int) -> bytes:
    """Return `picture` as WebP: upright, in sRGB, at most `max_side_pixels` wide or high, no metadata."""
    profile = picture.info.get("icc_profile")
    picture.draft(None, (max_side_pixels, max_side_pixels))  # Decodes a large JPEG at a reduced scale.
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255 instead of scaling.
        picture = picture.convert("I").point(lambda value: value / 257).convert("L")
    color_mode = "CMYK" if picture.mode == "CMYK" else Image.getmodebase(picture.mode).replace("P", "RGB")
    picture = picture.convert(f"{color_mode}A" if picture.has_transparency_data else color_mode)
    scale = min(1, max_side_pixels / max(picture.size))
    width, height = (max(1, round(side * scale)) for side in picture.size)
    picture = picture.resize((width, height), Image.Resampling.LANCZOS)
    if profile:
        # Like a browser, ignore a profile that is invalid or describes another colour space.
        with suppress(OSError, ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            transform = ImageCms.buildTransform(BytesIO(profile), srgb, color_mode, "RGB")
            converted = transform.apply(picture.convert(color_mode))
            if picture.has_transparency_data:
                converted.putalpha(picture.getchannel("A"))
            picture = converted
    output = BytesIO()
    picture.save(output, "WEBP", quality=85)
    return output.getvalue()


@admin.register(Product)
class ProductAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    form = ProductForm
    fields = ["name", "sku", "description", "usual_price", ("picture", "render_thumbnail")]
    readonly_fields = ["render_thumbnail"]
    list_display = ["name", "sku", "usual_price", "render_thumbnail"]
    list_per_page = 50
    ordering = ["-pk"]
    search_fields = ["name", "sku"]

    @admin.display(description=_("preview"))
    def render_thumbnail(self, product: Product) -> str:
        if not product.picture:
            return "-"
        return format_html('<img class="thumbnail" src="{}" alt="" loading="lazy">', product.picture.url)
