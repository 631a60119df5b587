"""The admin site. docs/running-a-sale.md documents it."""

from django.contrib import admin
from django.utils.functional import lazy
from django.utils.translation import gettext_lazy as _

from seckill.admin import accounts, history, orders, payments, products, sales, shop, stock

__all__ = ["accounts", "history", "orders", "payments", "products", "sales", "shop", "stock"]

admin.site.site_header = admin.site.site_title = lazy(shop.get_admin_title, str)()
admin.site.index_title = _("Overview")
admin.site.index_template = "admin/seckill/overview.html"
admin.site.enable_nav_sidebar = False  # The lists need the full width. The header has the main links.
admin.site.login_form = accounts.SignInForm
