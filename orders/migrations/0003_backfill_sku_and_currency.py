from django.db import migrations

COPY_SKU_TO_ORDERS = """
    UPDATE orders_order SET sku = (
        SELECT product.sku FROM inventory_product AS product
        JOIN inventory_sale AS sale ON sale.product_id = product.id WHERE sale.id = orders_order.sale_id
    )
"""
# A sale with orders takes the currency of its first one, in case SECKILL_CURRENCY has changed since.
COPY_CURRENCY_TO_SALES = """
    UPDATE inventory_sale SET currency = COALESCE(
        (SELECT currency FROM orders_order WHERE sale_id = inventory_sale.id ORDER BY id LIMIT 1), currency
    )
"""


class Migration(migrations.Migration):
    dependencies = [("orders", "0002_sku_outbox_and_pass_revocation"), ("inventory", "0002_sale_currency")]

    operations = [migrations.RunSQL([COPY_SKU_TO_ORDERS, COPY_CURRENCY_TO_SALES], migrations.RunSQL.noop)]
