from django.urls import path, re_path

from seckill.storefront import buy, language, my_orders, payments, public, shop_pages

urlpatterns = [
    path("", public.list_sales, name="home"),
    path("page/<int:page_number>/", public.list_sales, name="home"),
    path("sales/<slug:slug>/", public.show_sale, name="sale"),
    path("sales/<slug:slug>/buy/", buy.confirm_purchase, name="buy"),
    path("orders/", my_orders.list_orders, name="orders"),
    path("orders/<slug:number>/", my_orders.show_order, name="order"),
    path("orders/<slug:number>/cancel/", my_orders.cancel_order, name="cancel"),
    path("orders/<slug:number>/status", my_orders.get_order_status, name="order_status"),
    path("orders/<slug:number>/pay/", payments.start_payment, name="pay"),
    path("payments/<uuid:key>/return/", payments.handle_payment_return, name="payment_return"),
    path("payments/<uuid:key>/demo/", payments.handle_demo_payment, name="demo_payment"),
    path("payments/stripe/webhook", payments.handle_stripe_webhook, name="stripe_webhook"),
    path("contact/", shop_pages.show_contact, name="contact"),
    path("privacy/", shop_pages.show_privacy_policy, name="privacy"),
    path("terms/", shop_pages.show_terms, name="terms"),
    path("terms/accept/", shop_pages.confirm_terms, name="accept_terms"),
    path("terms/<int:version_id>/", shop_pages.show_terms_version, name="terms_version"),
    re_path(r"^theme/(?P<hex_digits>[0-9a-f]{6})\.css$", shop_pages.serve_theme, name="theme"),
    path("language/<slug:code>/", language.set_language, name="language"),
    re_path(r"^media/(?P<directory>products|shop)/(?P<name>[-\w.]{1,100})$", public.serve_picture),
]
